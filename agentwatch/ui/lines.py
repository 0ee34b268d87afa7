"""Records as styled lines. Words carry the meaning; colour only adds to it.

`Text` is always assembled from parts here, because it then reads no markup in them.
"""

from rich.cells import cell_len
from rich.text import Text

from agentwatch.records.values import Fields
from agentwatch.ui import words

BREACH = "bold red"
WARNING = "yellow"
QUIET = "dim"

_BADGES = {
    "BREACH": "bold reverse red",
    "BLOCKED": "bold reverse magenta",
    "FLAGGED": "bold reverse magenta",
    "WAITING": "bold reverse yellow",
    "clamped": WARNING,
    "logged": WARNING,
    "running": "cyan",
    "ok": "green",
}


def call_state(call: Fields, breaches: int) -> str:
    if breaches:
        return "BREACH"
    if call.get("pending") and not call.get("ended"):
        return "WAITING"
    if call.get("audit") and call["decision"] == "block":
        return "FLAGGED"
    named = {"block": "BLOCKED", "constrain": "clamped", "log": "logged"}
    return named.get(call["decision"]) or ("ok" if call.get("ended") else "running")


def badge(state: str) -> Text:
    return Text.assemble((f"{state:<7}", _BADGES.get(state, "")))


def call_line(call: Fields, breaches: int) -> Text:
    line = Text.assemble(badge(call_state(call, breaches)), " ")
    line.append(words.clipped(call["tool"], 60), "bold")
    if call.get("role"):
        line.append(f" as {words.clipped(call['role'], 60)}", "cyan")
    return line.append("  " + words.arguments(call.get("args"), 400))


def run_line(run: Fields) -> Text:
    audit = "  AUDIT: nothing is stopped" if run.get("mode") == "audit" else ""
    return Text.assemble(
        (f"run {words.run_title(run)}", "bold"),
        f"  {words.run_state(run)}",
        (audit, WARNING),
        ("  pruned" if run.get("pruned") else "", WARNING),
        (f"  {run['lost']:,} LOST" if run.get("lost") else "", BREACH),
        ("  " + words.command(run["command"]), QUIET),
    )


def action_line(event: Fields, count: int, cwd: str | None, width: int | None = None) -> Text:
    """Within `width` the target gives way, so that a long name cannot push the outcome out."""
    breach = event["verdict"] == "breach"
    style = BREACH if breach else "" if event["outcome"] == "ok" else QUIET
    head = Text.assemble((f"{'!' if breach else ' '} {event['op']:<7} ", style or QUIET))
    tail = Text()
    if count > 1:
        tail.append(f" ({count:,} times)", QUIET)
    if event.get("labels"):
        tail.append(f" [{words.clipped(words.labels(event), 30)}]", "magenta")
    if outcome := words.outcome(event):
        tail.append("  " + outcome, style)
    target = words.target(event, cwd)
    if breach:
        rule = "  " + words.rule(event.get("rule"), cwd)
        if width is None or len(head) + len(tail) + len(rule) + min(len(target), 24) <= width:
            tail.append(rule, QUIET)
    if width is not None:
        target = _fit(target, max(width - len(head) - len(tail), 12))
    return Text.assemble(head, (target, "bold" if breach else style), tail)


def _fit(text: str, room: int) -> str:
    """Both ends of a path say most, so the middle goes."""
    keep = room - 1
    while cell_len(text) > room and keep > 0:
        shorter = f"{text[: keep // 2]}…{text[keep // 2 - keep :]}"
        if cell_len(shorter) <= room:
            return shorter
        keep -= 1
    return text
