"""Reading events: spans say where to look, and shared parts are joined back on."""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from agentwatch.records import times, values
from agentwatch.records.event import Event, Op, Outcome
from agentwatch.store.formats import party_columns
from agentwatch.store.query.selection import END, Selection, Where, paged

_CACHED = 2048
_AT_ONCE = 1000
_PATH = "(SELECT value FROM strings WHERE seq = e.folder) || e.name"
_SELECT = f"SELECT e.seq, e.time, e.actor, e.kind, e.count, e.extra, {_PATH} FROM event_rows e"


class _Actor(NamedTuple):
    """A row of `actors`, with its run and call by name."""

    run: str | None
    call: str | None
    call_uid: str | None
    tool: str | None
    pid: int
    tid: int
    ppid: int
    program: str | None
    program_b64: str | None
    session: str | None
    user: str | None


class _EventKind(NamedTuple):
    """A row of `kinds`."""

    op: Op
    verdict: Literal["allow", "breach"]
    rule: str | None
    outcome: Outcome
    prevented: bool | None
    path_resolved: bool | None
    errno: int | None


class Events:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._actor = lru_cache(_CACHED)(self._read_actor)
        self._kind = lru_cache(_CACHED)(self._read_kind)

    def select(self, selection: Selection, backwards: bool = False) -> Iterator[Event]:
        select, where = _SELECT, Where()
        if (selection.run, selection.calls, selection.tool) != (None, None, None) or any(
            selection.party
        ):
            select += " CROSS JOIN actors a ON a.seq = e.actor"
            where.owner("a.run", "a.call", selection)
        if selection.breaches:
            where.add("(SELECT verdict FROM kinds WHERE seq = e.kind) = 'breach'")
        if selection.path is not None:
            path = values.clean(selection.path)
            where.add(
                f"(e.name = ? AND {_PATH} = ?"
                " OR json_extract(nullif(e.extra, ''), '$.new_path') = ?)",
                *(path.rpartition("/")[2], path, path),
            )
        if ops := selection.ops:
            marks = ",".join("?" * len(ops))
            where.add(f"(SELECT op FROM kinds WHERE seq = e.kind) IN ({marks})", *ops)
        if pattern := selection.pattern:
            holds = "".join(f"instr({_PATH}, ?) OR " for _ in pattern.needles)
            where.add(f"({holds}instr(e.extra, '\"new_path\"'))", *pattern.needles)
        where.during("e.time", "e.time", selection)
        for bounds in self._ranges(selection, backwards):
            for row in paged(self._db, select, where, "e.seq", bounds, backwards=backwards):
                event = self._event(*row)
                if pattern is None or pattern.matches(event):
                    yield event

    def naming(
        self, path: str, after: int, through: int, *, backwards: bool, changes_only: bool
    ) -> Iterator[Event]:
        """The events on this path, and the renames and links from or to it or a folder above."""
        where = Where()
        where.add(
            f"(e.name = ? AND {_PATH} = ? OR e.extra != '' AND instr(e.extra, '\"new_path\"')"
            " AND (instr(?, json_extract(e.extra, '$.new_path') || '/') = 1"
            f" OR instr(?, {_PATH} || '/') = 1))",
            *(os.path.basename(path), path, path + "/", path + "/"),
        )
        if changes_only:
            where.add("e.kind IN (SELECT seq FROM kinds WHERE op NOT IN ('read', 'exec'))")
        for row in paged(self._db, _SELECT, where, "e.seq", (after, through), backwards=backwards):
            yield self._event(*row)

    def at(self, seqs: Sequence[int]) -> Iterator[Event]:
        """`seqs` are in order."""
        sql = f"{_SELECT} WHERE e.seq IN (SELECT value FROM json_each(?)) ORDER BY e.seq"
        for start in range(0, len(seqs), _AT_ONCE):
            some = json.dumps(seqs[start : start + _AT_ONCE])
            yield from (self._event(*row) for row in self._db.execute(sql, (some,)).fetchall())

    def count(self, run: int | None, after: int, through: int) -> int:
        where = Where()
        where.add("seq > ? AND seq <= ?", after, through)
        where.add("(SELECT run FROM actors WHERE seq = actor) = ?", run)
        sql = f"SELECT count(*) FROM event_rows WHERE {where}"
        return int(self._db.execute(sql, where.arguments).fetchone()[0])

    def _ranges(self, selection: Selection, backwards: bool) -> Iterator[tuple[int, int]]:
        """The stretches of seqs, as (after, through], in which matching events may lie."""
        after, through = selection.after, selection.through
        in_spans = replace(selection, path=None, pattern=None, ops=())
        if in_spans == Selection(after=after, through=through):
            yield after, through
            return
        where = Where()
        where.owner("s.run", "s.call", selection)
        where.during("s.earliest", "s.latest", selection)
        ends = "min(first), max(last)"
        if selection.breaches:
            ends = "min(first_breach), max(last_breach)"
            where.add("breaches > 0")
        # A batch's spans are stored after its events, so the next span names the batch to start at.
        start = self._db.execute("SELECT batch FROM spans WHERE seq > ? LIMIT 1", (after,))
        bounds = (next(iter(start.fetchall()), (END,))[0] - 1, through)
        if selection.run is None and selection.calls is None and not selection.breaches:
            found = self._scan(where, (after, END), backwards)
        else:
            select = f"SELECT batch, {ends} FROM spans s"
            found = paged(
                self._db, select, where, "batch", bounds, backwards=backwards, grouped=True
            )
        for _, first, last in found:
            yield max(first - 1, after), min(last, through)

    def _scan(self, where: Where, bounds: tuple[int, int], backwards: bool) -> Iterator[Any]:
        """Finds batches when the only filters are time or tool, for which there is no index.

        The spans of one batch are stored side by side, so they are merged as they come.
        """
        select = "SELECT seq, batch, first, last FROM spans s"
        held = None
        for _, batch, first, last in paged(
            self._db, select, where, "seq", bounds, backwards=backwards
        ):
            if held and held[0] == batch:
                first, last = min(first, held[1]), max(last, held[2])
            elif held:
                yield held
            held = (batch, first, last)
        if held:
            yield held

    def _event(
        self, seq: int, time: int, actor: int, kind: int, count: int, extra: str, path: str | None
    ) -> Event:
        run, call, call_uid, tool, pid, tid, ppid, program, program_b64, session, user = (
            self._actor(actor)
        )
        op, verdict, rule, outcome, prevented, path_resolved, errno = self._kind(kind)
        if path is None:
            path_resolved = None
        # By position, as keywords make reading an event much slower.
        event = Event(
            seq, times.show(time), run, call, call_uid, tool, pid, tid, ppid, program,
            op, verdict, rule, outcome, prevented, count, path, path_resolved, errno,
        )  # fmt: skip
        event.session, event.user = session, user
        if program_b64:
            event.more["program_b64"] = program_b64
        if extra:
            for name, value in json.loads(extra).items():
                if name in Event.sparse:
                    setattr(event, name, value)
                else:
                    event.more[name] = value
        return event

    def _read_actor(self, seq: int) -> _Actor:
        row = self._db.execute(
            "SELECT r.id, c.id, c.uid, c.tool, a.pid, a.tid, a.ppid, p.value, a.program_b64,"
            f" {party_columns.shown('c')}"
            " FROM actors a LEFT JOIN strings p ON p.seq = a.program"
            " LEFT JOIN run_starts r ON r.no = a.run LEFT JOIN call_begins c ON c.no = a.call"
            " WHERE a.seq = ?",
            (seq,),
        ).fetchone()
        return _Actor._make(row or [None] * len(_Actor._fields))  # no row: pruned just now

    def _read_kind(self, seq: int) -> _EventKind:
        sql = f"SELECT {', '.join(_EventKind._fields)} FROM kinds WHERE seq = ?"
        row = self._db.execute(sql, (seq,)).fetchone()
        stored = _EventKind._make(row or [None] * len(_EventKind._fields))
        return stored._replace(
            prevented=optional_bool(stored.prevented),
            path_resolved=optional_bool(stored.path_resolved),
            errno=stored.errno or None,
        )


def optional_bool(stored: int | None) -> bool | None:
    return None if stored is None else bool(stored)
