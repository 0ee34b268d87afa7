"""Reading events: spans say where to look, and shared parts are joined back on."""

import json
import sqlite3
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from agentwatch.records import times, values
from agentwatch.records.values import Fields
from agentwatch.store.query.selection import END, Selection, Where, paged

_CACHED = 2048
_PATH = "(SELECT value FROM strings WHERE seq = e.folder) || e.name"


class Events:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._actor = lru_cache(_CACHED)(self._read_actor)
        self._kind = lru_cache(_CACHED)(self._read_kind)

    def select(self, selection: Selection, backwards: bool = False) -> Iterator[Fields]:
        where = Where()
        select = f"SELECT e.seq, e.time, e.actor, e.kind, e.count, e.extra, {_PATH}"
        select += " FROM event_rows e"
        if (selection.run, selection.calls, selection.tool) != (None, None, None):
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
        where.during("e.time", "e.time", selection)
        for bounds in self._ranges(selection, backwards):
            for row in paged(self._db, select, where, "e.seq", bounds, backwards=backwards):
                yield self._event(*row)

    def _ranges(self, selection: Selection, backwards: bool) -> Iterator[tuple[int, int]]:
        after, through = selection.after, selection.through
        if selection == Selection(path=selection.path, after=after, through=through):
            yield after, through
            return
        where = Where()
        where.owner("s.run", "s.call", selection)
        where.during("s.earliest", "s.latest", selection)
        ends = "min(first), max(last)"
        if selection.breaches:
            ends = "min(first_breach), max(last_breach)"
            where.add("breaches > 0")
        # The first span after a seq belongs to the first batch that can reach past it.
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
        """Batches by time or tool alone. No index orders those, but a batch's spans adjoin."""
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
    ) -> Fields:
        judged, resolved, errno = self._kind(kind)
        event = {"seq": seq, "time": times.show(time), **self._actor(actor), **judged}
        event["count"] = count
        if path is not None:
            event["path"] = path
            event["path_resolved"] = resolved
        if errno:
            event["errno"] = errno
        if extra:
            event.update(json.loads(extra))
        return event

    def _read_actor(self, seq: int) -> Fields:
        row = (
            self._db.execute(
                "SELECT r.id, c.id, c.uid, c.tool, a.pid, a.tid, a.ppid, p.value, a.program_b64"
                " FROM actors a LEFT JOIN strings p ON p.seq = a.program"
                " LEFT JOIN run_starts r ON r.no = a.run LEFT JOIN call_begins c ON c.no = a.call"
                " WHERE a.seq = ?",
                (seq,),
            ).fetchone()
            or [None] * 9
        )
        names = ("run", "call", "call_uid", "tool", "pid", "tid", "ppid", "program")
        actor = dict(zip(names, row, strict=False))
        if row[8]:
            actor["program_b64"] = row[8]
        return actor

    def _read_kind(self, seq: int) -> tuple[Fields, bool | None, int | None]:
        row = self._db.execute("SELECT * FROM kinds WHERE seq = ?", (seq,)).fetchone()
        _, op, verdict, rule, outcome, prevented, resolved, errno, _ = row or [None] * 9
        judged = {"op": op, "verdict": verdict, "rule": rule, "outcome": outcome}
        judged["prevented"] = None if prevented is None else bool(prevented)
        return judged, None if resolved is None else bool(resolved), errno
