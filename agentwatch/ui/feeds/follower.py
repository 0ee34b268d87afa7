"""The newest part of a store, and then what is added to it. Work per look is bounded."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import TypeVar

from agentwatch.analysis.first_uses import FirstUses
from agentwatch.core.layout import Layout
from agentwatch.core.party import NOBODY, Party
from agentwatch.records.call import Call
from agentwatch.records.change import ChangeTally
from agentwatch.records.event import Event
from agentwatch.records.incident import Incident
from agentwatch.records.run import Run
from agentwatch.records.undo import UndoRecord
from agentwatch.store.database import NoStore, StoreMoved
from agentwatch.store.query import change_totals
from agentwatch.store.query.change_totals import Owner
from agentwatch.store.query.reader import EventFilters, Reader
from agentwatch.ui.feeds import steps

_RUNS, _CALLS, _INCIDENTS = 5, 60, 20  # shown on opening
_EVENTS = 2000  # at one look; breaches have as many again
_PER_CALL = 200  # of a call that began before those events
_OWNERS = 200  # calls whose changes are counted at one look
_SEQS = 20_000  # searched for calls that changed

_Begun = TypeVar("_Begun", Run, Call)
_Found = tuple[list[Run], list[Call], list[Event]]


class Live:
    """When the store outruns it, it skips ordinary events, keeps breaches, and counts the gap."""

    def __init__(
        self,
        layout: Layout,
        run: str | None = None,
        first_uses: FirstUses | None = None,
        party: Party = NOBODY,
    ) -> None:
        self.layout, self._first_uses, self.party = layout, first_uses, party
        self._seen: int | None = None
        self.reader: Reader | None = None
        self.skipped = 0
        self.unloaded: dict[str, int] = {}  # events of each long call that opening left out
        self._changed: dict[Owner, ChangeTally] = {}
        self._undos: list[UndoRecord] = []
        self.run: str | None = None
        if run is not None:
            self.reader = Reader(layout, party)
            self.run = self.reader.find_run(run).id

    def close(self) -> None:
        if self.reader:
            self.reader.close()

    def look(self) -> list[steps.Step]:
        """A run or call that changed comes with all of its steps again."""
        if self.reader is None:
            try:
                self.reader = Reader(self.layout, self.party)
            except NoStore:
                return []
        try:
            after, head = self._seen, self.reader.head()
        except StoreMoved:  # the daemon has set a damaged one aside
            self.reader.close()
            self.reader, self._seen = None, None
            return []
        if after == head:
            return []
        if after is None:
            runs, calls, events = self._opening(self.reader, head)
        else:
            runs, calls, events = self._since(self.reader, after, head)
        self._note_changes(self.reader, after, head, runs, calls)
        if self._first_uses:
            self._first_uses.mark_all(self.reader, events, head)
        alerts = self.reader.incidents(
            run=self.run,
            alerts=True,
            after=after or 0,
            through=head,
            last=_CALLS if after else _INCIDENTS,
        )
        ordered = _by_beginning(runs), _by_beginning(calls), _by_seq(events)
        found = list(steps.merged(*ordered, alerts))
        self._seen = head
        return found

    def recall(self, run: str | None, uid: str | None) -> list[steps.Step]:
        """An older call, or else the last calls of an older run, as far as `look` has got."""
        if (reader := self.reader) is None:
            return []
        among: EventFilters = {"run": run, "call": uid, "through": self._seen or 0}
        calls = reader.calls(run=run, call=uid, through=self._seen or 0, last=_CALLS)
        events = [*islice(reader.events(**among | {"breaches": True}), _PER_CALL)]
        events += reader.events(**among | {"last": _PER_CALL if uid else _EVENTS})
        alerts = reader.incidents(run=run, call=uid, alerts=True, last=_INCIDENTS)
        runs = [reader.find_run(run)] if run else []
        return list(steps.merged(runs, calls, _by_seq(events), alerts))

    def take_changes(self) -> tuple[dict[Owner, ChangeTally], list[UndoRecord]]:
        """Since the last time: the totals of each call that has changed files, and the undos."""
        found = self._changed, self._undos
        self._changed, self._undos = {}, []
        return found

    def _note_changes(
        self, reader: Reader, after: int | None, head: int, runs: list[Run], calls: list[Call]
    ) -> None:
        owners: list[Owner]
        if after is None:
            owners = [(call.run, call.uid) for call in calls if call.run]
            owners += [(run.id, None) for run in _by_beginning(runs)]
        else:
            owners = change_totals.owners(reader, max(after, head - _SEQS), head)
        for owner in owners[-_OWNERS:]:
            if self.run in (None, owner[0]) and self._is_of_party(reader, owner):
                tally = change_totals.of(reader, owner)
                if tally.files or tally.folders:
                    self._changed[owner] = tally
        self._undos += reader.undos(run=self.run, after=after or 0, through=head, last=_INCIDENTS)

    def _is_of_party(self, reader: Reader, owner: Owner) -> bool:
        return not any(self.party) or any(reader.changes(run=owner[0], call=owner[1], last=1))

    def follows(self, call: Call) -> bool:
        pairs = zip(self.party, (call.session, call.user), strict=True)
        return self.run in (None, call.run) and all(wanted in (None, own) for wanted, own in pairs)

    def _opening(self, reader: Reader, head: int) -> _Found:
        """The newest calls and events, and the newest incidents however old they are."""
        run = self.run
        incidents = list(reader.incidents(run=run, through=head, last=_INCIDENTS))
        calls = _by_beginning(
            [*reader.calls(run=run, through=head, last=_CALLS), *_calls_of(reader, incidents)]
        )
        events = list(reader.events(run=run, through=head, last=_EVENTS))
        older = partial(reader.events, through=events[0].seq - 1 if events else head)
        for call in calls:
            events += islice(older(call=call.uid), _PER_CALL)
            events += islice(older(call=call.uid, breaches=True), _PER_CALL)
        for incident in incidents:
            if not incident.call_uid:
                events += islice(older(run=incident.run, outside=True, breaches=True), _PER_CALL)
        events = _by_seq(events)
        for uid, loaded in Counter(event.call_uid for event in events).items():
            if uid and loaded >= _PER_CALL:
                self.unloaded[uid] = reader.counts(call=uid, through=head).events - loaded
        named = {call.run for call in calls} | {event.run for event in events}
        runs = list(reader.runs(run=run, through=head, last=_RUNS))
        runs += (reader.find_run(name) for name in named if name)
        return runs, calls, events

    def _since(self, reader: Reader, after: int, head: int) -> _Found:
        run = self.run
        events = list(reader.events(run=run, after=after, through=head, last=_EVENTS))
        if len(events) == _EVENTS:
            gap_end = events[0].seq - 1
            in_gap = reader.events(run=run, after=after, through=gap_end, breaches=True)
            breaches = list(islice(in_gap, _EVENTS))
            self.skipped += reader.count_events(run=run, after=after, through=gap_end)
            self.skipped -= len(breaches)
            events += breaches
        runs, calls, _ = reader.changed(max(after, head - _SEQS), head)
        if head - after > _SEQS:
            runs += reader.runs(run=run, after=after, through=head, last=_RUNS)
            calls += reader.calls(run=run, after=after, through=head, last=_CALLS)
            incidents = reader.incidents(run=run, after=after, through=head, last=_CALLS)
            calls += _calls_of(reader, incidents)
        if run:
            runs = [one for one in runs if one.id == run]
            calls = [call for call in calls if call.run == run]
        return runs, calls, events


def _calls_of(reader: Reader, incidents: Iterable[Incident]) -> list[Call]:
    return [reader.find_call(one.call_uid) for one in incidents if one.call_uid]


def _by_beginning(records: Iterable[_Begun]) -> list[_Begun]:
    """Oldest first, and each only once."""
    distinct = {record.begin_seq: record for record in records}
    return [distinct[seq] for seq in sorted(distinct)]


def _by_seq(events: Iterable[Event]) -> list[Event]:
    distinct = {event.seq: event for event in events}
    return [distinct[seq] for seq in sorted(distinct)]
