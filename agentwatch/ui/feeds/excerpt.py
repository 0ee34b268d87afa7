"""The part of history that `replay` plays."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from agentwatch.records import quoting, times
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.run import Run
from agentwatch.store.query.reader import EventFilters, Reader
from agentwatch.ui import words
from agentwatch.ui.feeds import steps

_NESTED = 200  # calls looked at for those that the chosen one opened
_EVENTS_PER_CALL = 10  # a limit of N events allows a tenth as many calls


@dataclass
class Excerpt:
    reader: Reader
    title: str
    run: Run | None
    calls: list[Call] | None = None  # None: the whole run
    through: int | None = None  # with `calls`: also play events outside any call, up to this seq
    cut: bool = False

    def steps(self, limit: int | None = None) -> Iterator[steps.Step]:
        """Past `limit` calls or events, only breaches follow, and `cut` is set."""
        runs = [self.run] if self.run else []
        if self.calls is None:
            run = runs[0].id
            calls = self._calls(run, limit and limit // _EVENTS_PER_CALL)
            return steps.merged(runs, calls, self._events({"run": run}, limit))
        owners: list[EventFilters] = [{"call": call.uid} for call in self.calls]
        if self.run and self.through:
            since = times.parse(self.calls[0].started) if self.calls else None
            owners.append(
                {"run": self.run.id, "outside": True, "since": since, "through": self.through}
            )
        share = limit and max(limit // len(owners), 1)
        events = [self._events(owner, share) for owner in owners]
        return steps.merged(runs, self.calls, heapq.merge(*events, key=lambda event: event.seq))

    def _calls(self, run: str, limit: int | None) -> Iterator[Call]:
        calls = self.reader.calls(run=run)
        yield from islice(calls, limit)
        if following := next(calls, None):
            self.cut = True
            breaching = self.reader.calls(run=run, breaches=True, after=following.begin_seq - 1)
            yield from islice(breaching, limit)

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


def of_call(reader: Reader, call: Call, before: int) -> Excerpt:
    """The call, the calls that it opened or was opened by, and `before` calls that led up to it."""
    title = f"call {words.caller(call)}"
    if not call.run:
        return Excerpt(reader, title, None, [call])
    earlier = reader.calls(run=call.run, through=call.begin_seq - 1, last=before)
    chosen = {one.uid: one for one in (*earlier, call)}
    ancestor = call
    while ancestor.parent:
        ancestor = reader.find_call(ancestor.parent)
        chosen[ancestor.uid] = ancestor
    family = {call.uid}
    end = call.end_seq or reader.head()
    during = reader.calls(run=call.run, after=call.begin_seq, through=end)
    for one in islice(during, _NESTED):
        if one.parent in family:
            family.add(one.uid)
            chosen[one.uid] = one
    calls = sorted(chosen.values(), key=lambda one: one.begin_seq)
    return Excerpt(reader, title, reader.find_run(call.run), calls, end)


def of_incident(reader: Reader, name: str, before: int) -> Excerpt:
    incident = reader.find_incident(name)
    if incident.call_uid:
        excerpt = of_call(reader, reader.find_call(incident.call_uid), before)
    else:
        run = reader.find_run(incident.run or "")
        calls = list(reader.calls(run=run.id, through=incident.first_seq, last=before))
        first = times.parse(incident.time)
        calls = [call for call in calls if times.parse(call.started) <= first]
        excerpt = Excerpt(reader, "", run, calls, incident.last_seq)
    excerpt.title = f"{incident.id}  {quoting.clipped(incident.summary)}"
    return excerpt
