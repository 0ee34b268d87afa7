"""What is wrong with a store, if anything: for `status`, the metrics and the daemon."""

import os
import sqlite3
from contextlib import closing
from typing import Literal, NamedTuple, get_args

from agentwatch.core.errors import AgentwatchError
from agentwatch.store import chain, database

FaultKind = Literal[
    "full", "read_only", "locked", "slow", "deleted", "replaced", "corrupt", "failing"
]
KINDS: tuple[FaultKind, ...] = get_args(FaultKind)

LOCK_PATIENCE = 0.5  # seconds; a command that adds to the chain holds the lock for less


class StoreFault(NamedTuple):
    kind: FaultKind
    text: str


def of_disk(path: str) -> StoreFault | None:
    folder = os.path.dirname(path)
    try:
        disk = os.statvfs(folder)
    except OSError:
        return None
    if disk.f_flag & os.ST_RDONLY:
        return StoreFault("read_only", f"the file system of {folder} is read-only")
    if database.is_full(folder):
        return StoreFault("full", f"the disk of {folder} is full; `agentwatch prune` makes room")
    return None


def of_error(path: str, error: Exception) -> StoreFault:
    """SQLite calls a full disk an I/O error at times, so the disk is asked first."""
    if is_damage(error):
        return StoreFault(
            "corrupt", str(error) if path in str(error) else f"{path} is damaged: {error}"
        )
    if "locked" in str(error):
        return StoreFault("locked", f"{path} is locked by another process")
    kind: FaultKind = "full" if "is full" in str(error) else "failing"
    return of_disk(path) or StoreFault(kind, f"cannot write {path}: {error}")


def is_damage(error: Exception) -> bool:
    return isinstance(error, database.Damaged) or type(error) in (
        sqlite3.DatabaseError,
        sqlite3.IntegrityError,  # rows that the chain's head knows nothing of
    )


def examine(path: str) -> StoreFault | None:
    """Without a daemon. It makes no store, and one that was never there has no fault."""
    if fault := of_disk(path):
        return fault
    if not os.path.exists(path):
        had_one = os.path.exists(path + "-wal")
        return StoreFault("deleted", f"{path} was deleted") if had_one else None
    try:
        with closing(database.open_to_read(path, patience=LOCK_PATIENCE)) as db:
            chain.read_head(db)
        if os.access(path, os.W_OK):
            database.try_lock(path, LOCK_PATIENCE)
    except database.NoStore:
        return None
    except (sqlite3.Error, AgentwatchError) as error:
        return of_error(path, error)
    return None


def unended_runs(path: str, patience: float) -> list[tuple[int, str, str | None, int]]:
    """The number, id, name and start of each, read without waiting long for a store in trouble."""
    sql = "SELECT no, id, name, started FROM run_starts WHERE no NOT IN (SELECT no FROM run_ends)"
    with closing(database.open_to_read(path, patience=patience)) as db:
        return db.execute(sql).fetchall()
