"""What became of an action or a call, and the words that say so.

Screens, reports, listings, incident summaries and the message to the model all take their words
from here, so that they cannot disagree.
"""

import errno
import os
import shlex
import signal
from enum import Enum
from typing import Literal

from agentwatch.core.client import CallOutcome
from agentwatch.records import quoting
from agentwatch.records.call import Call, Decision
from agentwatch.records.change import ChangeKind, ChangeTally
from agentwatch.records.event import APPROVED, Event
from agentwatch.records.incident import Incident
from agentwatch.records.run import Run

_CHANGES: dict[ChangeKind, str] = {
    "created": "created",
    "modified": "modified",
    "deleted": "deleted",
    "renamed": "renamed",
    "attributes": "with other attributes",
}

# What an operator did, as in "closed by ada".
DONE = {
    "ack": "acknowledged",
    "close": "closed",
    "mute": "muted",
    "reopen": "reopened",
    "note": "annotated",
    "stop": "stopped",
    "approve": "approved",
    "reject": "rejected",
    "reload": "reloaded",
    "attach": "attached",
    "detach": "detached",
}

CallState = Literal[
    "BREACH",
    "WAITING",
    "FLAGGED",
    "BLOCKED",
    "KILLED",
    "raised",
    "clamped",
    "logged",
    "running",
    "ok",
]

_LONGEST_ALIAS = 40


class Fate(Enum):
    """What became of an action, in three forms.

    `short` is for listings and incident summaries, and `long` for screens and reports. `told`
    completes a sentence to the model, such as "read of /etc/shadow was refused".
    """

    # Actions that the policy allows.
    DONE = "ok", "", "went through"
    FAILED = "failed", "failed", "failed"
    # Breaches that were prevented.
    REFUSED = "denied", "refused", "was refused"
    KILLED_BEFORE = "killed", "killed before it took effect", "got its process killed"
    # Breaches that took effect.
    KILLED_AFTER = (
        "killed after the effect",
        "NOT PREVENTED: killed afterwards",
        "got its process killed",
    )
    NOT_STOPPED = "not stopped", "NOT PREVENTED", "went through"
    # Breaches that came to nothing, though the kernel does not say that it prevented them.
    FAILED_ITSELF = "failed by itself", "failed by itself", "failed by itself"
    DENIED = "denied", "denied", "was refused"

    def __init__(self, short: str, long: str, told: str) -> None:
        self.short, self.long, self.told = short, long, told


def breach_fate(outcome: str, prevented: bool | None) -> Fate:
    """Only `prevented` lets a breach read as stopped. `told` does not depend on it."""
    if outcome == "ok":
        return Fate.NOT_STOPPED
    if outcome == "failed":
        return Fate.FAILED_ITSELF
    if outcome == "killed":
        return Fate.KILLED_BEFORE if prevented else Fate.KILLED_AFTER
    return Fate.REFUSED if prevented else Fate.DENIED


def fate(event: Event) -> Fate:
    if event.is_breach:
        return breach_fate(event.outcome, event.prevented)
    return Fate.DONE if event.outcome == "ok" else Fate.FAILED


def short_result(event: Event) -> str:
    """One word for a column: BREACH, a status, the name of the error, or else the outcome."""
    if event.is_breach:
        return "BREACH"
    if event.status:
        return str(event.status)
    return errno.errorcode.get(event.errno or 0, fate(event).short)


def long_result(event: Event) -> str:
    """The fate, the error if only that explains it, and who answered. Empty for a plain success."""
    found = fate(event)
    text = found.long
    if event.errno and found in (Fate.FAILED, Fate.FAILED_ITSELF, Fate.DENIED):
        text += f" {errno.errorcode.get(event.errno, event.errno)}"
    status = f"status {event.status}" if event.status and event.outcome == "ok" else ""
    return ", ".join(filter(None, (text, status, secret_use(event), answer(event))))


def secret_use(event: Event) -> str:
    """`with TOKEN`, `TOKEN withheld`, or nothing. It is inert."""
    parts = event.secret and f"with {event.secret}", event.withheld and f"{event.withheld} withheld"
    return quoting.clipped(", ".join(filter(None, parts)))


def answer(event: Event) -> str:
    """What a person said to an action that waited for one, or nothing. It is inert."""
    by = f" by {quoting.name(event.approver)}" if event.approver else ""
    if event.rule == APPROVED:
        return "approved" + by
    return by and "rejected" + by


def host_port(host: str, port: int | None) -> str:
    """`example.com:443` or `[::1]:443`. Without a port it is the host alone."""
    if port is None:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def short_target(event: Event) -> str:
    """What the event acted on. Pass it through `inert` before it reaches a terminal."""
    if event.op == "exit":
        if event.signal:
            return f"signal {event.signal}"
        return "" if event.exit_code is None else f"status {event.exit_code}"
    if event.op == "exec" and event.argv:
        return shlex.join([event.path or event.argv[0], *event.argv[1:]])
    if event.url:
        return f"{event.method} {event.url}"
    if event.new_path is not None:
        return f"{event.path} -> {event.new_path}"
    if event.path is not None:
        return event.path
    if host := event.host or event.address:
        return host_port(host, event.port)
    return event.syscall or event.attempted or ""


def long_target(event: Event, cwd: str | None = None) -> str:
    """What the event acted on, with all that is known of it. It is inert."""
    if event.op == "exit":
        return f"{quoting.clipped(os.path.basename(event.program or '?'))} {ending(event)}"
    parts = [quoting.clipped(tried) for tried in (event.syscall, event.attempted) if tried]
    if event.path is not None:
        parts.append(quoting.path(event.path, cwd))
    elif event.url:
        parts.append(quoting.clipped(short_target(event)))
    elif host := event.host or event.address:
        address = f" ({event.address})" if event.host and event.address else ""
        parts.append(quoting.clipped(host_port(host, event.port) + address))
    if event.new_path:
        parts.append("→ " + quoting.path(event.new_path, cwd))
    if event.target:
        parts.append(f"(symlink to {quoting.clipped(event.target)})")
    if event.argv:
        alias = os.path.basename(event.argv[0])  # what it was started as: `sh` for dash
        if not os.path.basename(event.path or "").startswith(alias):
            parts.append(f"({quoting.clipped(alias, _LONGEST_ALIAS)})")
        if event.argv[1:]:
            parts.append(quoting.command(event.argv[1:]))
    if event.cut:
        parts.append("(cut)")
    return " ".join(parts)


def ending(event: Event) -> str:
    """How the process of an `exit` event ended."""
    if not event.signal:
        return f"exit {'?' if event.exit_code is None else event.exit_code}"
    try:
        return signal.Signals(event.signal).name
    except ValueError:
        return f"signal {event.signal}"


# For each decision but a plain `allow`: the call's state, and the longer form.
_DECISIONS: dict[Decision, tuple[CallState, str]] = {
    "block": ("BLOCKED", "BLOCKED"),
    "constrain": ("clamped", "clamped"),
    "log": ("logged", "allowed and logged"),
}
_BLOCKED_IN_AUDIT: tuple[CallState, str] = ("FLAGGED", "would be blocked, but ran (audit mode)")
_UNRETURNED: dict[CallOutcome | None, CallState] = {
    "raised": "raised",
    "killed": "KILLED",
    "blocked": "BLOCKED",
}


def _decided(call: Call, run: Run | None) -> tuple[CallState, str]:
    if call.blocked and run and run.audit:
        return _BLOCKED_IN_AUDIT
    return _DECISIONS.get(call.decision, ("ok" if call.ended else "running", "allowed"))


def call_state(call: Call, run: Run | None, breaches: int) -> CallState:
    """The gravest thing to say of a call, in one word."""
    if breaches:
        return "BREACH"
    if call.pending and not call.ended:
        return "WAITING"
    if not call.blocked and call.outcome in _UNRETURNED:
        return _UNRETURNED[call.outcome]
    return _decided(call, run)[0]


def mishap(call: Call) -> str:
    """`raised` or `killed`, for a call whose tool ran and did not return. Otherwise nothing."""
    return call.outcome if call.outcome in ("raised", "killed") else ""


def decision(call: Call, run: Run | None) -> str:
    """What the gate, or the person that it asked, said to a call. It is inert."""
    if call.pending:
        return "WAITING for approval"
    _, text = _decided(call, run)
    if call.approver:
        verb = "rejected" if call.blocked else "approved"
        if call.reason != f"{verb} by {call.approver}":
            text += f", {verb} by {quoting.name(call.approver)}"
    return f"{text}: {quoting.clipped(call.reason)}" if call.reason else text


def run_state(run: Run) -> str:
    if not run.ended:
        return "running"
    if run.stopped_by:
        return f"stopped by {quoting.name(run.stopped_by)}"
    if run.detached_by:
        return f"detached by {quoting.name(run.detached_by)}"
    return "ended" if run.exit_code is None else f"exit {run.exit_code}"


def run_end(run: Run) -> str:
    """As `run_state`, with the reason for a stop."""
    return stop(run.stopped_by, run.stop_reason) if run.ended and run.stopped_by else run_state(run)


def loss(run: Run) -> str:
    """`7 lost`, `events may be missing`, both, or nothing."""
    counts = [f"{run.lost:,} lost"] if run.lost else []
    unknown = [f"{'more' if run.lost else 'events'} may be missing"] if run.lost_unknown else []
    return ", ".join(counts + unknown)


def unknown_loss(run: Run) -> str:
    """Completes a sentence. It is inert."""
    causes = "; ".join(quoting.clipped(gap["cause"], 400) for gap in run.gaps or ())
    return "events may be missing, uncounted" + (f", as {causes}" if causes else "")


def stop(user: str, why: str | None) -> str:
    """Who stopped a run, and why. It is inert."""
    return f"stopped by {quoting.name(user)}" + (f": {quoting.clipped(why)}" if why else "")


def stop_notice(run: str, user: str, why: str | None) -> str:
    """For the stopped run's own stderr."""
    return f"run {run} was {stop(user, why)}"


def repetition(incident: Incident) -> str:
    """`3 repeats`, `repeat of inc-4`, or nothing."""
    if incident.repeat_of:
        return f"repeat of {quoting.name(incident.repeat_of)}"
    return counted(incident.repeats, "repeat") if incident.repeats else ""


def changed(tally: ChangeTally) -> str:
    """`3 files (1 created, 2 deleted) and 1 folder`."""
    files, folders = tally.files, tally.folders
    kinds = ", ".join(f"{files[k]:,} {word}" for k, word in _CHANGES.items() if files.get(k))
    parts = (
        kinds and f"{counted(sum(files.values()), 'file')} ({kinds})",
        counted(folders, "folder") if folders else "",
    )
    lost = f"; {tally.lost:,} CANNOT be undone" if tally.lost else ""
    return " and ".join(filter(None, parts)) + lost


def counted(number: int, noun: str) -> str:
    """`1 breach`, `2,000 breaches`."""
    suffix = "" if number == 1 else "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{number:,} {noun}{suffix}"
