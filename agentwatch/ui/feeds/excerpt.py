"""The part of history that `replay` plays."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import cast

from agentwatch.records import quoting, times
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.incident import Incident
from agentwatch.records.run import Run
from agentwatch.store.query.reader import EventFilters, Filters, Reader
from agentwatch.ui import words
from agentwatch.ui.feeds import steps
from agentwatch.ui.feeds.steps import Step

_NESTED = 200  # calls looked at for those that the chosen one opened
_EVENTS_PER_CALL = 10  # a limit of N events allows a tenth as many calls


@dataclass
class Excerpt:
    reader: Reader
    title: str
    run: Run | None  # with no `calls` either, it is every run
    calls: list[Call] | None = None  # None: the whole run
    through: int | None = None  # with `calls`: also play events outside any call, up to this seq
    start: int | None = None  # and from this time
    goes_on: bool = False  # more calls follow in its run
    since: int | None = None
    until: int | None = None
    cut: bool = False

    def steps(self, limit: int | None = None) -> Iterator[Step]:
        """Past `limit` calls or events, only breaches follow, and `cut` is set.

        A run or call that began before `since` keeps its beginning, which says what it is.
        """
        end = times.show_optional(self.until)
        return (step for step in self._steps(limit) if end is None or step.time <= end)

    def _steps(self, limit: int | None) -> Iterator[Step]:
        among: Filters = {"since": self.since, "until": self.until}
        if self.run:
            among["run"] = self.run.id
        alerts = self.reader.incidents(**among, alerts=True)
        within = cast(EventFilters, among)
        if self.calls is None:
            runs = [self.run] if self.run else self.reader.runs(**among)
            calls = self._calls(among, limit and limit // _EVENTS_PER_CALL)
            return steps.merged(runs, calls, self._events(within, limit), islice(alerts, limit))
        owners: list[EventFilters] = [{**within, "call": call.uid} for call in self.calls]
        if self.run and self.through:
            since = max(self.start or 0, self.since or 0) or None
            owners.append({**within, "outside": True, "since": since, "through": self.through})
        share = limit and max(limit // len(owners), 1)
        events = heapq.merge(*(self._events(one, share) for one in owners), key=lambda e: e.seq)
        active = [call for call in self.calls if self._is_in_window(call)]
        own = filter(self._holds, alerts)
        return steps.merged([self.run] if self.run else [], active, events, own)

    def _is_in_window(self, call: Call) -> bool:
        return any(self.reader.calls(call=call.uid, since=self.since, overlapping=True))

    def _holds(self, alert: Incident) -> bool:
        if alert.call_uid:
            return any(call.uid == alert.call_uid for call in self.calls or ())
        return alert.last_seq <= (self.through or 0) and alert.time >= times.show(self.start or 0)

    def _calls(self, among: Filters, limit: int | None) -> Iterator[Call]:
        calls = self.reader.calls(**among, overlapping=True)
        yield from islice(calls, limit)
        if following := next(calls, None):
            self.cut = True
            rest: Filters = {**among, "breaches": True, "after": following.begin_seq - 1}
            yield from islice(self.reader.calls(**rest), limit)

    def _events(self, filters: EventFilters, limit: int | None) -> Iterator[Event]:
        events = self.reader.events(**filters)
        yield from islice(events, limit)
        if following := next(events, None):
            self.cut = True
            breaches: EventFilters = {**filters, "breaches": True, "after": following.seq - 1}
            yield from islice(self.reader.events(**breaches), limit)


def of_run(reader: Reader, name: str) -> Excerpt:
    run = reader.find_run(name)
    return Excerpt(reader, f"run {words.run_title(run)}", run)


def of_every_run(reader: Reader) -> Excerpt:
    return Excerpt(reader, "every run", None)


def of_call(reader: Reader, call: Call, before: int, after: int = 0) -> Excerpt:
    """The call, those that it opened or was opened by, and some that came before and after it."""
    title = f"call {words.caller(call)}"
    if not call.run:
        return Excerpt(reader, title, None, [call])
    return _around(reader, title, reader.find_run(call.run), [call], before, after)


def of_incident(reader: Reader, name: str, before: int, after: int = 0) -> Excerpt:
    incident = reader.find_incident(name)
    title = f"{quoting.name(incident.id)}  {quoting.clipped(incident.summary)}"
    own = list(reader.calls(incident=incident.id))
    if not incident.run:
        return Excerpt(reader, title, None, own)
    run = reader.find_run(incident.run)
    return _around(reader, title, run, own, before, after, (incident.first_seq, incident.last_seq))


def _around(
    reader: Reader,
    title: str,
    run: Run,
    own: list[Call],
    before: int,
    after: int,
    seqs: tuple[int, ...] = (),
) -> Excerpt:
    """`seqs` are those of events that must be in it, though they may lie outside calls."""
    head = reader.head()
    first = min([*seqs, *(call.begin_seq for call in own)])
    end = max([*seqs, *(call.end_seq or head for call in own)])
    if not own:  # an event may be stored after a call that began after it
        for event in reader.events(after=first - 1, through=first):
            newest = reader.calls(run=run.id, through=first, last=_NESTED)
            first = min([first, *(one.begin_seq for one in newest if one.started > event.time)])
    # On a server, what led up to a call is in its own session.
    sessions = {call.session for call in own}
    session = sessions.pop() if len(sessions) == 1 else None
    if session and not any(reader.calls(run=run.id, session=session, last=1)):  # it is masked
        session = None
    earlier = reader.calls(run=run.id, session=session, through=first - 1, last=before)
    chosen = {one.uid: one for one in (*earlier, *own)}
    for ancestor in own:
        while ancestor.parent:
            ancestor = reader.find_call(ancestor.parent)
            chosen[ancestor.uid] = ancestor
    family = {call.uid for call in own}
    last = own[-1].begin_seq if own else first - 1
    for one in islice(reader.calls(run=run.id, after=first, through=end), _NESTED if own else 0):
        if one.parent in family:
            family.add(one.uid)
        if one.uid in family or one.begin_seq < last:  # an alert may span several calls
            chosen[one.uid] = one
    rest = (
        one
        for one in reader.calls(run=run.id, session=session, after=last)
        if one.uid not in chosen
    )
    later = list(islice(rest, after))
    following = next(rest, None)
    if after:  # also what the orchestrator did next
        end = max(end, following.begin_seq if following else head)
    calls = sorted([*chosen.values(), *later], key=lambda one: one.begin_seq)
    led_up = [
        call
        for call in calls
        if call.begin_seq < first or (call in own and call.begin_seq == first)
    ]
    start = times.parse(led_up[0].started) if led_up else None
    return Excerpt(reader, title, run, calls, end, start, goes_on=following is not None)
