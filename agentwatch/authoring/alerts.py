"""The alerts that a policy would have raised on a recorded run."""

from collections.abc import Iterator
from typing import NamedTuple

from agentwatch.analysis.alerts import stored
from agentwatch.analysis.alerts.matcher import AlertMatcher
from agentwatch.authoring.history import History
from agentwatch.policy.compile.compiler import Compiled
from agentwatch.records import times
from agentwatch.records.call import Call
from agentwatch.records.values import Fields


class TriedAlert(NamedTuple):
    """`was` and `now` are `alert` or `allow`."""

    call: Call | None
    was: str
    now: str
    alert: str
    severity: str
    rule: str | None  # None if it is no longer raised
    time: str
    summary: str
    evidence: list[Fields]


def tried(history: History, compiled: Compiled) -> Iterator[TriedAlert]:
    """The rules see what the run did, whether or not this policy would have allowed it."""
    network, calls = history.network, list(history.calls.values())
    matcher = AlertMatcher(
        compiled.bound.alerts,
        lambda address: (network.names_of(address), network.is_own(address)),
        counted=history.flows is not None,
    )
    if compiled.bound.alerts:
        numbers = {call.uid: no for no, call in enumerate(calls, 1)}
        flows = history.flows() if history.flows else ()
        stored.play(matcher, history.run, calls, history.events(), flows, numbers)
    before = {(each.call_uid, each.alert): each for each in history.alerts}
    gone = dict(before)
    for found in matcher.take():
        call, rule = calls[found.call - 1] if found.call else None, found.rule
        key = call.uid if call else None, rule.name
        gone.pop(key, None)
        yield TriedAlert(
            call,
            "alert" if key in before else "allow",
            "alert",
            rule.name,
            rule.severity,
            rule.rule,
            times.show(found.steps[-1].time),
            compiled.redact(found.summary(compiled.bound.cwd)),
            compiled.redact(found.evidence(compiled.bound.cwd)),
        )
    for (uid, name), incident in gone.items():
        yield TriedAlert(
            history.calls.get(uid or ""),
            "alert",
            "allow",
            name or "",
            incident.severity,
            None,
            incident.time,
            incident.summary.partition(f"{name}: ")[2] or incident.summary,
            incident.evidence or [],
        )
