"""Runs, calls and events as one sequence in time, each record as it stood at that moment."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import count
from operator import attrgetter
from typing import Literal, NamedTuple

from agentwatch.records.values import Fields

Kind = Literal["run_start", "run_end", "call_begin", "call_decided", "call_end", "event"]


class Step(NamedTuple):
    time: str  # RFC 3339 of a fixed width, so it sorts as text
    kind: Kind
    record: Fields


def merged(
    runs: Iterable[Fields], calls: Iterable[Fields], events: Iterable[Fields]
) -> Iterator[Step]:
    """Lazy. Each argument must be oldest first."""
    return heapq.merge(
        _in_order(map(_of_run, runs)),
        _in_order(map(_of_call, calls)),
        (Step(event["time"], "event", event) for event in events),
        key=attrgetter("time"),
    )


def _of_run(run: Fields) -> list[Step]:
    steps = [Step(run["started"], "run_start", {**run, "ended": None, "exit_code": None})]
    if run["ended"]:
        steps.append(Step(run["ended"], "run_end", run))
    return steps


def _of_call(call: Fields) -> list[Step]:
    if not call["ended"]:
        running = call
    else:  # a stored call does not say which signals came with its result
        running = {**call, "ended": None, "result_sha256": None, "labels": [], "signals": []}
    if call.get("decided"):
        waiting = {**running, "pending": True, "decision": "allow", "approver": None}
        steps = [
            Step(call["started"], "call_begin", {**waiting, "reason": None}),
            Step(call["decided"], "call_decided", running),
        ]
    else:
        steps = [Step(call["started"], "call_begin", running)]
    if call["ended"]:
        steps.append(Step(max(call["ended"], steps[-1].time), "call_end", call))
    return steps


def _in_order(lives: Iterable[list[Step]]) -> Iterator[Step]:
    """Interleave lives that begin in order, holding only those that are still open."""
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
