"""Which records of each kind a selection takes in."""

import heapq
import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import dropwhile
from typing import Any

from agentwatch.records.call import Call
from agentwatch.records.change import FileChange
from agentwatch.records.event import Event
from agentwatch.records.incident import SEVERITIES, Incident
from agentwatch.records.operator import OperatorAction
from agentwatch.records.run import Run
from agentwatch.records.undo import UndoRecord
from agentwatch.records.values import Fields
from agentwatch.store import rows, sessions
from agentwatch.store.query import incidents
from agentwatch.store.query.assembler import Assembler
from agentwatch.store.query.events import Events
from agentwatch.store.query.selection import END, Selection, Where, paged

# When a call ended, or a process that outlived it last acted.
_LAST_ACTIVE = (
    f"max(coalesce((SELECT ended FROM call_ends e WHERE e.no = s.no), {END}),"
    " coalesce((SELECT latest FROM spans x WHERE x.call = s.no ORDER BY batch DESC LIMIT 1), 0))"
)


class Listings:
    def __init__(self, db: sqlite3.Connection, records: Assembler, events: Events) -> None:
        self._db, self._records, self._events = db, records, events

    def events(self, selection: Selection, backwards: bool = False) -> Iterator[Event]:
        return self._events.select(selection, backwards)

    def runs(self, selection: Selection, backwards: bool = False) -> Iterator[Run]:
        where, inner = Where(), Where()
        where.add("s.no = ?", selection.run)
        ended = f"coalesce((SELECT ended FROM run_ends e WHERE e.no = s.no), {END})"
        where.during("s.started", ended, selection)
        if selection.breaches or selection.calls is not None or selection.tool is not None:
            table, call = ("spans", "x.call") if selection.breaches else ("call_begins", "x.no")
            inner.owner("x.run", call, selection)
            selection = _first_match(where, table, inner, "x.run = s.no", selection)
        elif any(selection.party):
            itself, of_run = sessions.condition(selection.party, "user")
            own, of_call = sessions.condition(selection.party)
            first = f"(SELECT min(seq) FROM call_begins WHERE +run = s.no AND {own})"
            bounds = selection.after + 1, selection.through
            matched = f"CASE WHEN {itself} THEN s.seq ELSE {first} END BETWEEN ? AND ?"
            where.add(matched, *of_run, *of_call, *bounds)
            selection = replace(selection, after=0)
        for _, no in self._paged("seq, no", "run_starts", where, selection, backwards):
            if run := self._records.run(no):  # unless it was pruned just now
                yield run

    def calls(self, selection: Selection, backwards: bool = False) -> Iterator[Call]:
        where = Where()
        where.owner("s.run", "s.no", replace(selection, party_runs=()))
        where.during("s.started", _LAST_ACTIVE if selection.overlapping else "s.started", selection)
        where.add("NOT EXISTS (SELECT 1 FROM call_begins x WHERE x.fulfils = s.no)")
        if selection.breaches:
            where.add("s.no IN (SELECT call FROM incident_rows)")  # far fewer than the calls
            selection = _first_match(where, "spans", Where(), "x.call = s.no", selection)
        for _, no in self._paged("seq, no", "call_begins", where, selection, backwards):
            if call := self._records.call(no):
                yield call

    def incidents(self, selection: Selection, backwards: bool = False) -> Iterator[Incident]:
        """A group is shown by its first incident, or if that does not match by one that does."""
        shown: set[str] = set()
        is_listed = cache(partial(self._is_listed, replace(selection, after=0)))
        for row in self._incident_rows(selection, backwards):
            name = incidents.name_of(row)
            state, lead = incidents.standing(self._db, name)
            if selection.group not in (None, lead):
                continue
            if selection.grouped and lead != name and (lead in shown or is_listed(lead)):
                continue
            if state and selection.states and state not in selection.states:
                continue  # without the cost of putting it together
            if _fits(incident := self._records.incident(row), selection):
                shown.add(lead)
                yield incident

    def _is_listed(self, selection: Selection, name: str) -> bool:
        for row in incidents.stored(self._db, name):
            own = replace(selection, after=row["seq"] - 1, through=row["seq"], breaches=False)
            return any(
                each.breaches or not selection.breaches
                for each in self.incidents(replace(own, grouped=False))
            )
        return False

    def _incident_rows(self, selection: Selection, backwards: bool) -> Iterator[Fields]:
        breached = () if selection.alerts else self._breach_rows(selection, backwards)
        alerts = self._without_breaches("alert_rows", "s.call", selection, backwards)
        return heapq.merge(breached, alerts, key=lambda row: row["seq"], reverse=backwards)

    def actions(self, selection: Selection, backwards: bool = False) -> Iterator[OperatorAction]:
        for row in self._without_breaches(
            "action_rows", "coalesce(s.call, 0)", selection, backwards
        ):
            yield self._records.action(row)

    def _breach_rows(self, selection: Selection, backwards: bool) -> Iterator[Fields]:
        where = Where()
        where.owner("s.run", "s.call", selection)
        where.during("s.time", "s.time", selection)
        if selection.breaches:
            own = "x.call = s.call AND +x.run = s.run"
            selection = _first_match(where, "spans", Where(), own, selection)
        names = ("seq", "run", "call", "time")
        for row in self._paged(", ".join(names), "incident_rows", where, selection, backwards):
            yield dict(zip(names, row, strict=True))

    def changes(self, selection: Selection, backwards: bool = False) -> Iterator[FileChange]:
        for row in self._without_breaches("change_rows", "s.call", selection, backwards):
            yield self._records.change(row)

    def undos(self, selection: Selection, backwards: bool = False) -> Iterator[UndoRecord]:
        for row in self._without_breaches("undo_rows", "NULL", selection, backwards):
            yield self._records.undo(row)

    def _without_breaches(
        self, table: str, call: str, selection: Selection, backwards: bool
    ) -> Iterator[Fields]:
        """The rows of a table whose records are never breaches."""
        if selection.breaches:
            return
        where = Where()
        where.add("s.run = ?", selection.run)
        where.owner("s.run", call, replace(selection, run=None))
        where.during("s.time", "s.time", selection)
        for (seq,) in self._paged("seq", table, where, selection, backwards):
            yield from rows.select(self._db, table, "seq = ?", seq)

    def _paged(
        self, columns: str, table: str, where: Where, selection: Selection, backwards: bool
    ) -> Iterator[Any]:
        bounds = (selection.after, selection.through)
        select = f"SELECT {columns} FROM {table} s"
        return paged(self._db, select, where, "s.seq", bounds, backwards=backwards)


def _fits(incident: Incident, selection: Selection) -> bool:
    graver = list(dropwhile(lambda each: each != selection.severity, SEVERITIES))
    return (not graver or incident.severity in graver) and (
        not selection.states or incident.state in selection.states
    )


def _first_match(
    where: Where, table: str, inner: Where, own: str, selection: Selection
) -> Selection:
    """Keep the records that own a row `x` of `table` which meets the `inner` conditions.

    `after` and `through` then apply to the first such row, not to the record's own. A call's breach
    may come long after the call began, and a follower must still see that call exactly once.
    """
    if table == "spans":
        inner.add("x.breaches > 0")
    order = "x.batch" if table == "spans" else "x.seq"
    first = f"(SELECT x.seq FROM {table} x WHERE {own} AND {inner} ORDER BY {order} LIMIT 1)"
    where.add(f"{first} BETWEEN ? AND ?", *inner.arguments, selection.after + 1, selection.through)
    return replace(selection, after=0)
