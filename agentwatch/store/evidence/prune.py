"""Retention: where to cut the chain, and cutting it beside a running daemon."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.records import times
from agentwatch.store import database, keys, rows, schema
from agentwatch.store.chain import Chain
from agentwatch.store.evidence import cutting
from agentwatch.store.evidence.verify import verify
from agentwatch.store.progress import Progress, silent
from agentwatch.store.query.selection import END
from agentwatch.store.schema import EVENTS

# Sizes are estimated from seqs. Aiming a little low saves a second pass over the store.
_AIM = 0.95
# Freed pages are given back this many at a time, so that the daemon gets its turns.
_PAGES_AT_ONCE = 2048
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
) -> Pruned:
    """Remove what is older than `before`, then the oldest over `max_size`, up to seq `limit`.

    The store is verified first, and left alone if that raises Broken.
    """
    database.open_to_read(layout.store).close()  # fails if there is no store, and makes none
    signer = keys.Signer(layout)
    with database.explained(layout.store), closing(database.open_to_write(layout.store)) as db:
        db.execute("PRAGMA secure_delete = FAST")  # leave nothing readable in half-used pages
        result = Pruned(_size(db))
        if max_size is not None and max_size < (least := _empty_size(db)):
            raise AgentwatchError(
                f"nothing was pruned: no store is as small as {max_size:,} bytes, as an empty one"
                f" takes {least:,}; give the size a unit, as in 500MB"
            )

        def cut(wanted: int, reason: str) -> bool:
            through = _link_before(db, min(wanted, limit))
            result.held_back = _removes_records(db, through, _link_before(db, wanted))
            if not _removes_records(db, rows.pruned_through(db), through):
                return False
            result.events += _cut(db, signer, layout.store, through, reason, progress)
            result.through = through
            _shrink(db, progress)
            return True

        if before is not None:
            cut(_last_older_than(db, before), f"older than {times.show(before)}")
        if max_size is not None:
            _shrink(db, progress)
            while (size := _size(db)) > max_size:
                if not cut(_estimate(db, max_size / size), f"over {max_size} bytes"):
                    break
        result.size = _size(db)
        return result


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
    # This commit tells the daemon to stop referring to older shared rows, which may be removed.
    with chain.extending():
        chain.state["pruning"] = max(through, chain.state.get("pruning", 0))
    # The slow part holds no lock. The spared rows are hashed in the snapshot that was verified,
    # so the new signature cannot vouch for anything that was changed.
    with database.transaction(db, "DEFERRED"):
        earlier = verify(db, signer.public, progress=progress).prune.get("through", 0)
        progress("pruning", 0, 0)
        plan = cutting.plan_prune(db, through) if through > earlier else None
    with chain.extending():
        if plan is None or rows.pruned_through(db) != earlier:
            raise AgentwatchError(f"another prune is at work on {path}; try again after it")
        return cutting.apply(chain, plan, reason)


def _one(db: sqlite3.Connection, sql: str, *arguments: int) -> int | None:
    value: int | None = db.execute(sql, arguments).fetchall()[0][0]
    return value


def _link_before(db: sqlite3.Connection, seq: int) -> int:
    return _one(db, "SELECT max(seq) FROM links WHERE seq <= ?", seq) or 0


def _first_removable(db: sqlite3.Connection, after: int) -> int:
    firsts = (
        _one(db, f"SELECT min(seq) FROM {table} WHERE seq > ?", after)
        for table in (EVENTS, "run_ends", "call_ends")
    )
    return min(filter(None, firsts), default=END)


def _removes_records(db: sqlite3.Connection, after: int, through: int) -> bool:
    return _first_removable(db, after) <= through


def _last_older_than(db: sqlite3.Connection, moment: int) -> int:
    tables = schema.stated_format(db).tables
    newer = [
        _one(db, f"SELECT min(seq) FROM {name} WHERE {table.time} >= ?", moment)
        for name, table in tables.items()
        if table.time
    ]
    newer.append(_one(db, "SELECT min(batch) FROM spans WHERE latest >= ?", moment))  # the events
    return min(filter(None, newer), default=END) - 1


def _estimate(db: sqlite3.Connection, share: float) -> int:
    """The end of the link from which about this share of the chain remains."""
    start, end = rows.pruned_through(db), _link_before(db, END)
    wanted = max(end - int((end - start) * share * _AIM), _first_removable(db, start))
    return _one(db, "SELECT min(seq) FROM links WHERE seq >= ?", wanted) or end


def _size(db: sqlite3.Connection) -> int:
    return _one(db, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size") or 0


def _empty_size(db: sqlite3.Connection) -> int:
    with closing(sqlite3.connect(":memory:")) as empty:
        empty.execute(f"PRAGMA page_size = {_one(db, 'PRAGMA page_size')}")
        empty.execute("PRAGMA auto_vacuum = INCREMENTAL")
        schema.create(empty)
        return _size(empty)


def _shrink(db: sqlite3.Connection, progress: Progress) -> None:
    free = _one(db, "PRAGMA freelist_count") or 0
    for done in range(0, free, _PAGES_AT_ONCE):
        progress("shrinking the file", done, free)
        db.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")  # `execute` frees 1 page
    patience = _one(db, "PRAGMA busy_timeout")
    db.execute(f"PRAGMA busy_timeout = {_TRUNCATE_WAIT_MS}")
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    db.execute(f"PRAGMA busy_timeout = {patience}")
