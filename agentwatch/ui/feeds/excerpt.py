"""The part of history that `replay` plays."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter

from agentwatch.records import times
from agentwatch.records.values import Fields
from agentwatch.store.query.reader import Reader
from agentwatch.ui import words
from agentwatch.ui.feeds import steps

_NESTED = 200  # calls looked at for those that the chosen one opened


@dataclass
class Excerpt:
    reader: Reader
    title: str
    run: Fields | None
    calls: list[Fields] | None = None  # None: the whole run
    through: int | None = None  # with `calls`: action outside them is wanted up to this seq
    cut: bool = False

    def steps(self, limit: int | None = None) -> Iterator[steps.Step]:
        """Past `limit` calls or events, only breaches follow, and `cut` is set."""
        runs = [self.run] if self.run else []
        if self.calls is None:
            whole = {"run": runs[0]["id"]}
            calls = self._capped("calls", "begin_seq", whole, limit and limit // 10)
            return steps.merged(runs, calls, self._capped("events", "seq", whole, limit))
        filters: list[Fields] = [{"call": call["uid"]} for call in self.calls]
        if self.run and self.through:
            since = times.parse(self.calls[0]["started"]) if self.calls else None
            outside = {"run": self.run["id"], "outside": True, "through": self.through}
            filters.append({**outside, "since": since})
        share = limit and max(limit // len(filters), 1)
        events = [self._capped("events", "seq", one, share) for one in filters]
        return steps.merged(runs, self.calls, heapq.merge(*events, key=itemgetter("seq")))

    def _capped(self, kind: str, key: str, filters: Fields, limit: int | None) -> Iterator[Fields]:
        listing = getattr(self.reader, kind)
        records = listing(**filters)
        yield from islice(records, limit)
        if following := next(records, None):
            self.cut = True
            yield from islice(listing(**filters, breaches=True, after=following[key] - 1), limit)


def of_run(reader: Reader, name: str) -> Excerpt:
    run = reader.find_run(name)
    return Excerpt(reader, f"run {words.run_title(run)}", run)


def of_call(reader: Reader, call: Fields, before: int) -> Excerpt:
    """The call, the calls that it opened or was opened by, and `before` calls that led up to it."""
    title = f"call {words.caller(call)}"
    if not call["run"]:
        return Excerpt(reader, title, None, [call])
    earlier = reader.calls(run=call["run"], through=call["begin_seq"] - 1, last=before)
    chosen = {one["uid"]: one for one in (*earlier, call)}
    ancestor = call
    while ancestor["parent"]:
        ancestor = chosen[ancestor["parent"]] = reader.find_call(ancestor["parent"])
    family = {call["uid"]}
    end = call["end_seq"] or reader.head()
    during = reader.calls(run=call["run"], after=call["begin_seq"], through=end)
    for one in islice(during, _NESTED):
        if one["parent"] in family:
            family.add(one["uid"])
            chosen[one["uid"]] = one
    calls = sorted(chosen.values(), key=itemgetter("begin_seq"))
    return Excerpt(reader, title, reader.find_run(call["run"]), calls, end)


def of_incident(reader: Reader, name: str, before: int) -> Excerpt:
    incident = reader.find_incident(name)
    if incident["call_uid"]:
        excerpt = of_call(reader, reader.find_call(incident["call_uid"]), before)
    else:
        run = reader.find_run(incident["run"])
        calls = list(reader.calls(run=run["id"], through=incident["first_seq"], last=before))
        first = times.parse(incident["time"])
        calls = [call for call in calls if times.parse(call["started"]) <= first]
        excerpt = Excerpt(reader, "", run, calls, incident["last_seq"])
    excerpt.title = f"{incident['id']}  {words.clipped(incident['summary'])}"
    return excerpt
