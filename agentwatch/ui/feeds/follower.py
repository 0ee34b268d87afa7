"""The newest part of a store, and then what is added to it. Work per look is bounded."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from operator import itemgetter

from agentwatch.core.layout import Layout
from agentwatch.records.values import Fields
from agentwatch.store.database import NoStore
from agentwatch.store.query.reader import Reader
from agentwatch.ui.feeds import steps

_RUNS, _CALLS, _INCIDENTS = 5, 60, 20  # shown on opening
_EVENTS = 2000  # at one look; breaches have as many again
_PER_CALL = 200  # of a call that began before those events
_SEQS = 20_000  # searched for calls that changed


class Live:
    """When the store outruns it, it skips ordinary events, keeps breaches, and counts the gap."""

    def __init__(self, layout: Layout, run: str | None = None) -> None:
        self._layout = layout
        self._seen: int | None = None
        self.reader: Reader | None = None
        self.skipped = 0
        self.unloaded: dict[str, int] = {}  # events of each long call that opening left out
        self.run: str | None = None
        if run is not None:
            self.reader = Reader(layout)
            self.run = self.reader.find_run(run)["id"]

    def close(self) -> None:
        if self.reader:
            self.reader.close()

    def look(self) -> list[steps.Step]:
        """A run or call that changed comes with all of its steps again."""
        if self.reader is None:
            try:
                self.reader = Reader(self._layout)
            except NoStore:
                return []
        after, head = self._seen, self.reader.head()
        if after == head:
            return []
        if after is None:
            runs, calls, events = self._opening(self.reader, head)
        else:
            runs, calls, events = self._since(self.reader, after, head)
        self._seen = head
        return list(
            steps.merged(
                _distinct(runs, "begin_seq"),
                _distinct(calls, "begin_seq"),
                _distinct(events, "seq"),
            )
        )

    def _opening(self, reader: Reader, head: int) -> tuple[list[Fields], ...]:
        scope = {"run": self.run, "through": head}
        calls = list(reader.calls(**scope, last=_CALLS))
        events = list(reader.events(**scope, last=_EVENTS))
        older = events[0]["seq"] - 1 if events else head
        incidents = list(reader.incidents(**scope, last=_INCIDENTS))
        calls += _calls_of(reader, incidents)
        owners: list[Fields] = [{"call": call["uid"]} for call in _distinct(calls, "begin_seq")]
        for owner in owners:
            events += islice(reader.events(**owner, through=older), _PER_CALL)
        owners += [{"run": one["run"], "outside": True} for one in incidents if not one["call_uid"]]
        for owner in owners:
            events += islice(reader.events(**owner, through=older, breaches=True), _PER_CALL)
        events = _distinct(events, "seq")
        loaded = Counter(event["call_uid"] for event in events)
        for uid, count in loaded.items():
            if uid and count >= _PER_CALL:
                self.unloaded[uid] = _count_of_call(reader, uid, head) - count
        names = {record["run"] for record in (*calls, *events)} - {None}
        runs = [*reader.runs(**scope, last=_RUNS), *map(reader.find_run, names)]
        return runs, calls, events

    def _since(self, reader: Reader, after: int, head: int) -> tuple[list[Fields], ...]:
        scope = {"run": self.run, "after": after, "through": head}
        events = list(reader.events(**scope, last=_EVENTS))
        if len(events) == _EVENTS:
            older = {**scope, "through": events[0]["seq"] - 1}
            breaches = list(islice(reader.events(**older, breaches=True), _EVENTS))
            self.skipped += _count(reader, self.run, after, older["through"]) - len(breaches)
            events += breaches
        changed = reader.changed(max(after, head - _SEQS), head)
        runs, calls = changed["runs"], changed["calls"]
        if head - after > _SEQS:
            runs += reader.runs(**scope, last=_RUNS)
            calls += reader.calls(**scope, last=_CALLS)
            calls += _calls_of(reader, reader.incidents(**scope, last=_CALLS))
        if self.run:
            runs = [run for run in runs if run["id"] == self.run]
            calls = [call for call in calls if call["run"] == self.run]
        return runs, calls, events


def _calls_of(reader: Reader, incidents: Iterable[Fields]) -> list[Fields]:
    return [reader.find_call(one["call_uid"]) for one in incidents if one["call_uid"]]


def _count(reader: Reader, run: str | None, after: int, through: int) -> int:
    sql = "SELECT count(*) FROM event_rows WHERE seq > ? AND seq <= ?"
    if run is None:
        return int(reader.db.execute(sql, (after, through)).fetchone()[0])
    sql += " AND (SELECT run FROM actors WHERE seq = actor) = ?"
    number = reader.selection(run=run).run
    return int(reader.db.execute(sql, (after, through, number)).fetchone()[0])


def _count_of_call(reader: Reader, uid: str, through: int) -> int:
    (number,) = reader.selection(call=uid).calls or ()
    sql = "SELECT total(events) FROM spans WHERE call = ? AND last <= ?"
    return int(reader.db.execute(sql, (number, through)).fetchone()[0])


def _distinct(records: Iterable[Fields], key: str) -> list[Fields]:
    return sorted({record[key]: record for record in records}.values(), key=itemgetter(key))
