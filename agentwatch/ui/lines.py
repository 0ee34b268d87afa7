"""Records as styled lines. Words carry the meaning; colour only adds to it.

`Text` is always assembled from parts here, because it then reads no markup in them.
"""

from rich.cells import cell_len
from rich.text import Text

from agentwatch.analysis import first_uses
from agentwatch.records import outcomes, quoting
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.run import Run
from agentwatch.records.waiting import WaitingAction
from agentwatch.ui import words

BREACH = "bold red"
WARNING = "yellow"
QUIET = "dim"

_LONGEST_ARGUMENTS = 400
_LONGEST_LABELS = 30
_TARGET_BEFORE_RULE = 24  # the rule is shown only if this much of the target still fits
_NARROWEST_TARGET = 12

_BADGES = {
    "BREACH": "bold reverse red",
    "BLOCKED": "bold reverse magenta",
    "FLAGGED": "bold reverse magenta",
    "WAITING": "bold reverse yellow",
    "KILLED": BREACH,
    "raised": WARNING,
    "clamped": WARNING,
    "logged": WARNING,
    "running": "cyan",
    "ok": "green",
}


def badge(state: str) -> Text:
    return Text.assemble((f"{state:<7}", _BADGES.get(state, "")))


def call_line(call: Call, run: Run | None, breaches: int) -> Text:
    state = outcomes.call_state(call, run, breaches)
    line = Text.assemble(badge(state), " ")
    line.append(quoting.name(call.tool), "bold")
    if call.role:
        line.append(f" as {quoting.name(call.role)}", "cyan")
    if whose := quoting.party(call.session, call.user):
        line.append(f" {whose}", "blue")
    if (mishap := outcomes.mishap(call)) and mishap != state.lower():
        line.append(f" ({mishap})", WARNING)
    if call.complete is False:
        line.append(" (events may be missing)", WARNING)
    return line.append("  " + quoting.arguments(call.args, _LONGEST_ARGUMENTS))


def waiting_line(action: WaitingAction, cwd: str | None) -> Text:
    tasks = f" ({action.waiting:,} times)" if action.waiting > 1 else ""
    deed = f" {action.op} {action.target(cwd)}"
    return Text.assemble(badge("WAITING"), (deed, "bold"), (f"{tasks}  {action.asker}", QUIET))


def run_line(run: Run) -> Text:
    audit = "  AUDIT: nothing is stopped" if run.audit else ""
    return Text.assemble(
        (f"run {words.run_title(run)}", "bold"),
        f"  {outcomes.run_end(run)}",
        ("  attached" if run.attached and not run.detached_by else "", QUIET),
        (audit, WARNING),
        ("  pruned" if run.pruned else "", WARNING),
        (f"  {outcomes.loss(run).upper()}".rstrip(), BREACH),
        ("  " + quoting.command(run.command), QUIET),
    )


def action_line(event: Event, count: int, cwd: str | None, width: int | None = None) -> Text:
    """To fit `width` the target is shortened, so that a long name cannot hide the outcome."""
    breach = event.is_breach
    style = BREACH if breach else "" if event.outcome == "ok" else QUIET
    head = Text.assemble((f"{'!' if breach else ' '} {event.op:<7} ", style or QUIET))
    tail = Text()
    if count > 1:
        tail.append(f" ({count:,} times)", QUIET)
    if event.labels:
        tail.append(f" [{quoting.clipped(words.labels(event), _LONGEST_LABELS)}]", "magenta")
    if outcome := outcomes.long_result(event):
        tail.append("  " + outcome, style)
    if first := first_uses.note(event):
        tail.append("  " + first, "cyan")
    target = outcomes.long_target(event, cwd)
    if breach:
        rule = "  " + words.rule(event.rule, cwd)
        needed = len(head) + len(tail) + len(rule) + min(len(target), _TARGET_BEFORE_RULE)
        if width is None or needed <= width:
            tail.append(rule, QUIET)
    if width is not None:
        target = _fit(target, max(width - len(head) - len(tail), _NARROWEST_TARGET))
    return Text.assemble(head, (target, "bold" if breach else style), tail)


def _fit(text: str, room: int) -> str:
    """Cuts out the middle, as the two ends of a path say the most."""
    keep = room - 1
    while cell_len(text) > room and keep > 0:
        shorter = f"{text[: keep // 2]}…{text[keep // 2 - keep :]}"
        if cell_len(shorter) <= room:
            return shorter
        keep -= 1
    return text
