"""Wording that the terminal report and the HTML page share. All of it is inert."""

import os

from agentwatch.analysis.activity import Process
from agentwatch.analysis.custody import CustodyStep
from agentwatch.analysis.sections import ReportedGrant
from agentwatch.core import sizes
from agentwatch.records import outcomes, quoting, times
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.run import Run
from agentwatch.ui import words

_LONGEST_GRANT = 200
_HASH_DIGITS = 12


def grant(granted: ReportedGrant) -> str:
    return f"{granted.verb} {quoting.clipped(granted.target, _LONGEST_GRANT)}"


def span(call: Call) -> str:
    took = words.duration(call.started, call.ended) if call.ended else "not ended"
    doubt = "actions inferred" if call.attribution == "inferred" else None
    parts = times.clock(call.started, precise=True), took, outcomes.mishap(call), doubt
    return ", ".join(filter(None, parts))


def setting(run: Run) -> str:
    return quoting.clipped(
        f"{words.moment(run.started)}, {run.user}@{run.machine}, in {run.cwd},"
        f" {run.mode}, {run.engine} engine, policy {str(run.policy_sha256)[:_HASH_DIGITS]}"
    ) + (f", attached to {quoting.clipped(run.attached)}" if run.attached else "")


def process(one: Process) -> str:
    if one.started:
        name = os.path.basename(one.started.path or "?")
        return quoting.command([name, *(one.started.argv or ())[1:]])
    return quoting.clipped(os.path.basename(one.last.program or "?"))


def outlived(one: Process, call: Call) -> str:
    if one.exit and call.ended:
        fate = f"by {words.duration(call.ended, one.exit.time)}, {outcomes.ending(one.exit)}"
    else:
        fate = "no exit recorded"
    return f"{process(one)} (pid {one.pid}), {fate}"


def actor(event: Event) -> str:
    if not event.call_uid:
        return words.OUTSIDE
    return f"{quoting.name(event.tool)} [{quoting.name(event.call)}]"


def sources(step: CustodyStep, cwd: str | None) -> str:
    """Why a write counts as a possible copy, or a connection is in the chain."""
    paths = ", ".join(quoting.path(path, cwd) for path in step.sources)
    if sent := step.carrier:
        to = f" to {sent.peer}" if sent.peer else ""
        amount = "" if sent.bytes_sent is None else f"sent {sizes.shown(sent.bytes_sent)}{to}, "
        return f"{amount}may have carried {paths}"
    return paths and f"may be a copy of {paths}"
