"""Puts the proxy's requests on record. The ring never sees them."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi
from agentwatch.policy.judge.actions import HttpUse
from agentwatch.policy.judge.profile import Verdict
from agentwatch.policy.judge.requests import sendable
from agentwatch.records.event import Outcome
from agentwatch.store.write.event_row import Actor, EventRow, Extra, Kind

_MAX_URL = 4096


class RequestSender(NamedTuple):
    call: int
    pid: int
    tid: int = 0
    ppid: int = 0
    program: int = 0  # a key of `LiveRun.programs`


def record(
    journal: Journal,
    run: LiveRun,
    who: RequestSender,
    use: HttpUse,
    verdict: Verdict,
    outcome: Outcome,
    status: int | None,
    secrets: Sequence[str] = (),
    *,
    when: int | None = None,
) -> None:
    """`secrets` are those whose placeholders it had. Raises AgentwatchError if it cannot."""
    url = run.secrets.masked(f"{use.origin}{use.path}{use.query}")
    url = run.policy.compiled.redact(url)
    extra: Extra = {"method": use.method[:32], "url": url[:_MAX_URL], "port": use.origin.port}
    if len(url) > _MAX_URL:
        extra["cut"] = True
    if not use.origin.is_address:
        extra["host"] = use.origin.host
    if use.address:
        extra["address"] = use.address
    if status:
        extra["status"] = status
    sent = set(secrets) if verdict.allowed else set()
    if run.audit and outcome != "denied" and not verdict.guard:
        sent = {each.name for each in sendable(run.policy.compiled.bound, use.origin)}
    if names := sorted(sent.intersection(secrets)):
        extra["secret"] = ",".join(names)
    if names := sorted(set(secrets) - sent):
        extra["withheld"] = ",".join(names)
    if not verdict.allowed and (call := run.calls.get(who.call)):
        call.note_breach("http", f"{extra['method']} {extra['url']}", verdict.rule, outcome)
    fields = {
        "time": when or time.time_ns(),
        "run": run.no,
        **who._asdict(),
        "call": 0 if who.call == abi.NO_SUCH_CALL else who.call,
        "allowed": verdict.allowed,
        "rule": verdict.rule,
        "outcome": outcome,
        "extra": extra,
    }
    journal.add("http", fields, must=True)


def row(fields: dict[str, Any], run: LiveRun | None) -> EventRow:
    allowed, outcome = fields["allowed"], fields["outcome"]
    prevented = None if allowed else outcome == "denied"
    kind = Kind(
        "http", "allow" if allowed else "breach", fields["rule"], outcome, prevented, None, 0
    )
    program = run.programs.get(fields["program"], "") if run else ""
    actor = Actor(
        fields["run"], fields["call"], fields["pid"], fields["tid"], fields["ppid"], program
    )
    return EventRow(fields["time"], actor, kind, extra=fields["extra"])
