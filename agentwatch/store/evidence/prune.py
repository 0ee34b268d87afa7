"""Retention: where to cut the chain, and cutting it beside a running daemon."""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.records import times
from agentwatch.store import database, keys, reserve, rows, schema
from agentwatch.store.chain import Chain
from agentwatch.store.evidence import cutting, room
from agentwatch.store.evidence.verify import verify
from agentwatch.store.progress import Progress, silent
from agentwatch.store.query.selection import END
from agentwatch.store.schema import EVENTS

# Sizes are estimated from seqs. Aiming a little low saves a second pass over the store.
_AIM = 0.95
# Freed pages are given back this many at a time, so that the daemon gets its turns.
_PAGES_AT_ONCE = 2048
_FEWEST_PAGES = 16
_ROOM_USED = 1 / 3  # of the free room, by the records of one step
_CLOCK_SLACK = 60 * times.SECOND
# Truncating the log keeps the daemon out while it waits for readers, so it waits only this long.
_TRUNCATE_WAIT_MS = 200


@dataclass
class Pruned:
    size_before: int
    size: int = 0
    events: int = 0
    through: int = 0  # 0 if nothing was removed
    held_back: bool = False  # `limit` kept it from going as far as asked


def prune(
    layout: Layout,
    *,
    before: int | None = None,
    max_size: int | None = None,
    limit: int = END,
    progress: Progress = silent,
    tell: Callable[[str], None] = lambda text: None,
) -> Pruned:
    """Remove what is older than `before`, then the oldest over `max_size`, up to seq `limit`.

    The store is verified first, and left alone if that raises Broken.
    """
    path = layout.store
    if os.path.exists(path):
        room.make_some(path)
    database.open_to_read(path).close()  # fails if there is no store, and makes none
    job = _Job(path, keys.Signer(layout), before, max_size, limit, progress)
    with database.explained(path):
        try:
            if database.is_unattended(path) and database.is_full(layout.root):
                raise room.NoRoom
            with closing(database.open_to_write(path)) as db:
                job.do(db)
        except room.NoRoom:
            with room.without_log(path, tell) as db:
                job.do(db, has_log=False)
    if os.path.exists(reserve.path_of(path)):
        reserve.keep(path)
    return job.result


class _Job:
    def __init__(
        self,
        path: str,
        signer: keys.Signer,
        before: int | None,
        max_size: int | None,
        limit: int,
        progress: Progress,
    ) -> None:
        self._path, self._signer, self._progress = path, signer, progress
        self._before, self._max_size, self._limit = before, max_size, limit
        self._has_log = True
        self.result = Pruned(0)

    def do(self, db: sqlite3.Connection, has_log: bool = True) -> None:
        before, max_size, result, self._has_log = self._before, self._max_size, self.result, has_log
        db.execute("PRAGMA secure_delete = FAST")  # leave nothing readable in half-used pages
        db.execute("PRAGMA temp_store = MEMORY")  # the temporary folder may be as full
        result.size_before = result.size_before or _size(db)
        if max_size is not None and max_size < (least := _empty_size(db)):
            raise AgentwatchError(
                f"nothing was pruned: no store is as small as {max_size:,} bytes, as an empty one"
                f" takes {least:,}; give the size a unit, as in 500MB"
            )
        if before is not None:
            self._cut(db, _last_older_than(db, before), f"older than {times.show(before)}")
        if max_size is not None:
            self._shrink(db)
            while (size := _size(db)) > max_size:
                if not self._cut(db, _estimate(db, max_size / size), f"over {max_size} bytes"):
                    break
        result.size = _size(db)

    def _cut(self, db: sqlite3.Connection, wanted: int, reason: str) -> bool:
        """In several steps if the disk is short of room, each of which makes room for the next."""
        goal, share, has_cut = _link_before(db, min(wanted, self._limit)), _ROOM_USED, False
        self.result.held_back = _removes_records(db, goal, _link_before(db, wanted))
        while _removes_records(db, start := rows.pruned_through(db), goal):
            per_seq = _size(db) / max(1, _link_before(db, END) - start)
            fitting = int(room.free(self._path) * share / per_seq) if self._has_log else END - start
            least = _link_from(db, _first_removable(db, start))
            through = min(goal, max(least, _link_before(db, min(END, start + fitting))))
            try:
                if through < goal:  # so that the log starts again from its beginning
                    self._write(partial(_empty_the_log, db))
                gone = _cut(db, self._signer, self._path, through, reason, self._progress)
            except room.NoRoom:
                if through <= least:
                    raise
                share /= 4
                continue
            self.result.events += gone
            self.result.through, has_cut = through, True
            self._shrink(db)
        return has_cut

    def _shrink(self, db: sqlite3.Connection) -> None:
        free = _one(db, "PRAGMA freelist_count") or 0
        page, done = _one(db, "PRAGMA page_size") or 1, 0
        while done < free:
            self._progress("shrinking the file", done, free)
            fitting = int(room.free(self._path) * _ROOM_USED / page) if self._has_log else free
            if fitting < 4 * _PAGES_AT_ONCE:
                self._write(partial(_empty_the_log, db))
            pages = max(_FEWEST_PAGES, min(fitting, _PAGES_AT_ONCE))
            # `execute` would free one page.
            self._write(partial(db.executescript, f"PRAGMA incremental_vacuum({pages})"))
            done += pages
        self._write(partial(_empty_the_log, db))

    def _write(self, write: Callable[[], object]) -> None:
        room.drawing_on_reserve(self._path, write)


def _cut(
    db: sqlite3.Connection,
    signer: keys.Signer,
    path: str,
    through: int,
    reason: str,
    progress: Progress,
) -> int:
    try:
        chain = Chain(db, signer, path)
    except AgentwatchError:
        with database.transaction(db, "DEFERRED"):
            verify(db, signer.public)  # to say what is wrong
        raise

    def announce() -> None:
        """Tells the daemon to stop referring to older shared rows, which may be removed."""
        with chain.extending():
            chain.state["pruning"] = max(through, chain.state.get("pruning", 0))

    room.drawing_on_reserve(path, announce)
    # The slow part holds no lock. The spared rows are hashed in the snapshot that was verified,
    # so the new signature cannot vouch for anything that was changed.
    with database.transaction(db, "DEFERRED"):
        earlier = verify(db, signer.public, progress=progress).prune.get("through", 0)
        progress("pruning", 0, 0)
        plan = cutting.plan_prune(db, through) if through > earlier else None

    def apply() -> int:
        with chain.extending():
            if plan is None or rows.pruned_through(db) != earlier:
                raise AgentwatchError(f"another prune is at work on {path}; try again after it")
            return cutting.apply(chain, plan, reason)

    return room.drawing_on_reserve(path, apply)


def _one(db: sqlite3.Connection, sql: str, *arguments: int) -> int | None:
    value: int | None = db.execute(sql, arguments).fetchall()[0][0]
    return value


def _link_before(db: sqlite3.Connection, seq: int) -> int:
    return _one(db, "SELECT max(seq) FROM links WHERE seq <= ?", seq) or 0


def _link_from(db: sqlite3.Connection, seq: int) -> int:
    return _one(db, "SELECT min(seq) FROM links WHERE seq >= ?", seq) or _link_before(db, END)


def _first_removable(db: sqlite3.Connection, after: int) -> int:
    firsts = (
        _one(db, f"SELECT min(seq) FROM {table} WHERE seq > ?", after)
        for table in (EVENTS, "run_ends", "call_ends")
    )
    return min(filter(None, firsts), default=END)


def _removes_records(db: sqlite3.Connection, after: int, through: int) -> bool:
    return _first_removable(db, after) <= through


def _last_older_than(db: sqlite3.Connection, moment: int) -> int:
    """A record that a wrong clock has dated ahead is as old as the records after it."""
    tables, now = schema.stated_format(db).tables, max(moment, time.time_ns() + _CLOCK_SLACK)
    dated = [(name, "seq", table.time) for name, table in tables.items() if table.time]
    dated.append(("spans", "batch", "latest"))  # the events

    def first(condition: str, *arguments: int) -> int:
        found = (
            _one(db, f"SELECT min({seq}) FROM {name} WHERE {condition.format(seq, at)}", *arguments)
            for name, seq, at in dated
        )
        return min(filter(None, found), default=END)

    newer = first("{1} BETWEEN ? AND ?", moment, now)
    if first("{1} > ?", now) < newer:
        olds = (
            _one(db, f"SELECT max({seq}) FROM {name} WHERE {seq} < ? AND {at} < ?", newer, moment)
            for name, seq, at in dated
        )
        newer = min(newer, first("{0} > ? AND {1} > ?", max(old or 0 for old in olds), now))
    return newer - 1


def _estimate(db: sqlite3.Connection, share: float) -> int:
    """The end of the link from which about this share of the chain remains."""
    start, end = rows.pruned_through(db), _link_before(db, END)
    wanted = max(end - int((end - start) * share * _AIM), _first_removable(db, start))
    return _link_from(db, wanted)


def _size(db: sqlite3.Connection) -> int:
    return _one(db, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size") or 0


def _empty_size(db: sqlite3.Connection) -> int:
    with closing(sqlite3.connect(":memory:")) as empty:
        empty.execute(f"PRAGMA page_size = {_one(db, 'PRAGMA page_size')}")
        empty.execute("PRAGMA auto_vacuum = INCREMENTAL")
        schema.create(empty)
        return _size(empty)


def _empty_the_log(db: sqlite3.Connection) -> None:
    patience = _one(db, "PRAGMA busy_timeout")
    db.execute(f"PRAGMA busy_timeout = {_TRUNCATE_WAIT_MS}")
    try:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    finally:
        db.execute(f"PRAGMA busy_timeout = {patience}")
