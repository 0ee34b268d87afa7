"""What would have been different in a recorded run under another policy."""

from collections.abc import Iterator
from typing import NamedTuple

from agentwatch.authoring.history import History
from agentwatch.authoring.replay import Replay
from agentwatch.policy.compile.compiler import Compiled
from agentwatch.policy.judge import requests
from agentwatch.policy.judge.admission import Admission
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.outcomes import host_port


class Difference(NamedTuple):
    """A call or an event that changes, or that is a block or a breach either way."""

    call: Call | None
    event: Event | None
    was: str
    now: str  # for a call also `wait`: it needs an approval that nobody was asked for
    rule: str | None
    reason: str

    @property
    def is_stopped(self) -> bool:
        return self.now in ("block", "breach")


def outcomes(history: History, compiled: Compiled) -> Iterator[Difference]:
    """Calls first. What a blocked call did is left out, as it would not have happened."""
    replay = Replay(history, compiled)
    absent: set[str] = set()
    for uid, call in history.calls.items():
        if call.parent in absent:
            absent.add(uid)
            continue
        now, reason = _decision(call, replay.admissions[uid])
        if now == "block":
            absent.add(uid)
        if now == "block" or now != call.decision:
            yield Difference(call, None, call.decision, now, None, reason)
    for event, breach, verdict, _ in replay.judgements():
        if (breach or event.is_breach) and event.call_uid not in absent:
            how = "forbidden by" if verdict.forbidden else "not granted at"
            reason = f"{'granted by' if verdict.allowed else how} {verdict.rule}"
            if event.tried == "tamper":
                reason = "no run may do this"
            elif not breach and not verdict.allowed:
                reason = "not forbidden, and it failed by itself"
            now = "breach" if breach else "allow"
            owner = history.calls.get(event.call_uid or "")
            yield Difference(owner, event, event.verdict, now, verdict.rule, reason)


def unseen_requests(history: History, compiled: Compiled) -> list[str]:
    """The hosts that the policy has `http` rules for, and that the run reached with no proxy."""
    ruled = requests.redirected(compiled.bound, ())
    if not ruled:
        return []
    reached, seen = set(), set()
    for event in history.events():
        if event.op == "http":
            seen |= {(event.host, event.port), (event.address, event.port)}
        elif event.op == "connect" and event.port and not event.is_breach:
            reached.add((event.host or event.address or "", event.port))
    return sorted(
        host_port(host, port)
        for host, port in reached - seen
        if any(each.holds(each._replace(host=host, port=port)) for each in ruled)
    )


def _decision(call: Call, admission: Admission) -> tuple[str, str]:
    """Where the policy wants an approval, the answer that a person gave at the time stands."""
    if call.hosted:  # no policy has a say in it
        return call.decision, call.reason or ""
    if admission.wait is not None and call.decided is None:
        return "wait", "it would wait for approval"
    if admission.wait is not None and call.decision == "block":
        return "block", call.reason or ""
    return admission.decision, admission.reason
