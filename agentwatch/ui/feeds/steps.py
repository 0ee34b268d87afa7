"""Runs, calls and events as one sequence in time, each record as it stood at that moment."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import Literal, NamedTuple

from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.incident import Incident
from agentwatch.records.run import Run


class RunStep(NamedTuple):
    time: str  # RFC 3339 of a fixed width, so it sorts as text
    kind: Literal["run_start", "run_end"]
    record: Run


class CallStep(NamedTuple):
    time: str
    kind: Literal["call_begin", "call_decided", "call_end"]
    record: Call


class EventStep(NamedTuple):
    time: str
    kind: Literal["event"]
    record: Event


class AlertStep(NamedTuple):
    time: str
    kind: Literal["alert"]
    record: Incident


Step = RunStep | CallStep | EventStep | AlertStep


def merged(
    runs: Iterable[Run],
    calls: Iterable[Call],
    events: Iterable[Event],
    alerts: Iterable[Incident] = (),
) -> Iterator[Step]:
    """Lazy. Each argument must be oldest first."""
    return heapq.merge(
        _in_order(map(_of_run, runs)),
        _in_order(map(_of_call, calls)),
        (EventStep(event.time, "event", event) for event in events),
        (AlertStep(alert.time, "alert", alert) for alert in alerts),
        key=lambda step: step.time,
    )


def _of_run(run: Run) -> list[Step]:
    steps: list[Step] = [
        RunStep(
            run.started,
            "run_start",
            replace(run, ended=None, exit_code=None, signals=None, stopped_by=None),
        )
    ]
    if run.ended:
        steps.append(RunStep(run.ended, "run_end", run))
    return steps


def _of_call(call: Call) -> list[Step]:
    running = call
    if call.ended:  # a stored call does not say which signals came with its result
        running = replace(call, ended=None, outcome=None, result_sha256=None, labels=[], signals=[])
        running.result = running.notice = None
    steps: list[Step]
    if call.decided:
        waiting = replace(running, pending=True, decision="allow", approver=None, reason=None)
        steps = [
            CallStep(call.started, "call_begin", waiting),
            CallStep(call.decided, "call_decided", running),
        ]
    else:
        steps = [CallStep(call.started, "call_begin", running)]
    if call.ended:
        steps.append(CallStep(max(call.ended, steps[-1].time), "call_end", call))
    return steps


def _in_order(lives: Iterable[list[Step]]) -> Iterator[Step]:
    """Merges the steps of runs or calls that begin in order. Only the open ones are held."""
    later: list[tuple[str, int, Step]] = []
    order = count()
    for first, *rest in lives:
        while later and later[0][0] <= first.time:
            yield heapq.heappop(later)[2]
        yield first
        for step in rest:
            heapq.heappush(later, (step.time, next(order), step))
    while later:
        yield heapq.heappop(later)[2]
