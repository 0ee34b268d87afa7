"""Plays a stored run to a matcher, in the order in which the daemon met it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from operator import itemgetter
from typing import cast

from agentwatch.analysis.alerts.matcher import AlertMatcher
from agentwatch.analysis.alerts.sightings import Sighting
from agentwatch.records import times
from agentwatch.records.call import Call, Signal
from agentwatch.records.event import Event
from agentwatch.records.run import Run
from agentwatch.store.query.flows import Flow
from agentwatch.store.write.event_row import Actor, EventRow, Extra, Kind

_BATCH = 4096
_EXTRA = (
    "new_path",
    "argv",
    "address",
    "port",
    "host",
    "temporary",
    "new_temporary",
    "exit_code",
    "signal",
)
# A call's record lists its signals as one. These are the ones that its end brings.
_OF_EFFECTS = ("mass_deletion", "runs_later")

_Happening = tuple[int, Callable[[], None]]


def play(
    matcher: AlertMatcher,
    run: Run,
    calls: Iterable[Call],
    events: Iterable[Event],
    flows: Iterable[Flow],
    numbers: Mapping[str, int],
) -> None:
    """`numbers` has a number for the uid of each call."""
    others = [*_of_calls(matcher, run, calls, numbers), *_of_flows(matcher, flows, numbers)]
    others.sort(key=itemgetter(0))
    waiting = deque(others)
    rows: list[EventRow] = []
    for event in events:
        if len(rows) >= _BATCH or (waiting and waiting[0][0] < event.seq):
            matcher.events(rows)
            rows = []
        while waiting and waiting[0][0] < event.seq:
            waiting.popleft()[1]()
        rows.append(as_row(event, numbers))
    matcher.events(rows)
    for _, tell in waiting:
        tell()


def _of_calls(
    matcher: AlertMatcher, run: Run, calls: Iterable[Call], numbers: Mapping[str, int]
) -> Iterator[_Happening]:
    for call in calls:
        actor = Actor(0, numbers[call.uid], call.pid or 0, 0, 0, None)
        yield call.begin_seq, partial(matcher.began, actor.call, call.tool, actor.pid)
        early = [each for each in call.signals if not _comes_at_end(each)]
        late = [each for each in call.signals if _comes_at_end(each)]
        if early and not (call.blocked and not run.audit):
            yield (
                call.begin_seq,
                partial(matcher.signalled, actor, times.parse(call.started), early),
            )
        if late and call.ended and call.end_seq:
            yield call.end_seq, partial(matcher.signalled, actor, times.parse(call.ended), late)
    if run.signals and run.ended and run.end_seq:
        nobody = Actor(0, 0, 0, 0, 0, None)
        yield run.end_seq, partial(matcher.signalled, nobody, times.parse(run.ended), run.signals)


def _of_flows(
    matcher: AlertMatcher, flows: Iterable[Flow], numbers: Mapping[str, int]
) -> Iterator[_Happening]:
    for flow in flows:
        if flow.last_sent and not flow.inbound:
            actor = Actor(0, numbers.get(flow.call_uid or "", 0), flow.pid, 0, 0, flow.program)
            seen = Sighting(times.parse(flow.last_sent), actor, "send")
            seen = seen._replace(address=flow.address, port=flow.port, host=flow.host)
            yield flow.seq, partial(matcher.sent, seen)


def _comes_at_end(signal: Signal) -> bool:
    return signal["kind"] in _OF_EFFECTS or signal["detail"].startswith("the result ")


def as_row(event: Event, numbers: Mapping[str, int]) -> EventRow:
    call = numbers.get(event.call_uid or "", 0)
    extra = {name: value for name in _EXTRA if (value := getattr(event, name)) is not None}
    return EventRow(
        times.parse(event.time),
        Actor(0, call, event.pid, event.tid, event.ppid, event.program),
        Kind(event.op, event.verdict, None, event.outcome, event.prevented, None, 0),
        event.path,
        cast(Extra, extra) or None,
    )
