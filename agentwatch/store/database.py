"""Opening the store's file, with errors that say what is wrong with it."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from agentwatch.core.errors import AgentwatchError
from agentwatch.store import schema

_BUSY_SECONDS = 30
_INDEX_BYTES = 32 << 10  # of the log's index, which even a reader has to make
_LEAST_ROOM = 2 * _INDEX_BYTES
_WAL_KEPT = 4 << 20  # bytes; SQLite cuts a longer log back to this when it starts it afresh

# What a query can raise besides, so that a screen can catch it without knowing the database.
QueryError = sqlite3.Error


class NoStore(AgentwatchError):
    """Nothing has been recorded in this installation."""


class Damaged(AgentwatchError):
    """The file is there, but is not a store that can be read."""


class StoreMoved(AgentwatchError):
    """Another file is at the store's path now."""


class _OlderFile(sqlite3.Connection):
    """Reads a file of an older format through stand-ins for what it lacks.

    A daemon may migrate the file at any time, and the stand-ins would then hide its new rows from
    `watch` or `ship --follow`. So each query first checks that they still fit the file.
    """

    _adjusting = False

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        if not self._adjusting:
            self._adjusting = True
            try:
                self._adjust()
            finally:
                self._adjusting = False
        return super().execute(sql, parameters)

    def _adjust(self) -> None:
        version = schema.stated_version(self)
        # Noted beside the stand-ins, so that a rollback takes back both or neither.
        if self.execute("PRAGMA temp.user_version").fetchall() != [(version,)]:
            schema.set_stand_ins(self, schema.numbered(version))
            self.execute(f"PRAGMA temp.user_version = {version}")


def open_to_read(
    path: str, *, frozen: bool = False, patience: float = _BUSY_SECONDS
) -> sqlite3.Connection:
    """A read-only connection, on which a store of any released format looks like the newest.

    `frozen` is for a file that nothing writes, such as a bundle.
    """
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        raise NoStore(f"there is no store at {path}; `agentwatch run` makes one") from None
    except OSError as error:
        raise AgentwatchError(f"cannot read {path}: {error.strerror}") from None
    if not os.access(path, os.R_OK):
        raise AgentwatchError(f"cannot read {path}: permission denied; try sudo")
    with explained(path):
        access = "immutable=1" if frozen or is_unattended(path) else "mode=ro"
        db = _connect(path, access, patience=patience)
        try:
            version = _version(db, path)
            if version == 0:
                raise NoStore(f"the store at {path} is empty; `agentwatch run` fills it")
        except BaseException:
            db.close()
            raise
        if version == schema.newest().version:
            return db
        db.close()
        return _connect(path, access, _OlderFile, patience)


def open_to_write(path: str) -> sqlite3.Connection:
    """A connection to a store, which keeps the format that it has, or to an empty file."""
    with explained(path):
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        if not os.path.exists(path):  # closing a descriptor would drop this process's locks
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        db = _connect(path, "mode=rw")
        try:
            version = _version(db, path)
            if version == 0:
                db.execute("PRAGMA synchronous = OFF")  # there is nothing to lose yet
                db.execute("PRAGMA page_size = 2048")  # each table and index takes one, even empty
                db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")
            db.execute("PRAGMA cache_size = -1024")  # KiB. It mostly appends.
            db.execute(f"PRAGMA journal_size_limit = {_WAL_KEPT}")
        except BaseException:
            db.close()
            raise
    return db


def open_alone(path: str) -> sqlite3.Connection:
    """A connection that keeps all others out, and so needs no index beside the file."""
    db = _connect(path, "mode=rw", patience=1)
    db.execute("PRAGMA locking_mode = EXCLUSIVE")
    return db


def flush(path: str) -> None:
    """Put all that is committed on the disk, before anything outside comes to rely on it."""
    with suppress(FileNotFoundError), open(path + "-wal", "rb") as log:
        os.fsync(log.fileno())


def is_unattended(path: str) -> bool:
    """Whether the WAL's side files, which a reader needs, are missing and cannot be made.

    The main file then holds everything, and can be read as if nothing wrote to it.
    """
    folder = os.path.dirname(path)
    has_log = os.path.exists(path + "-wal")
    if has_log and os.path.getsize(path + "-wal"):
        return False
    has_index = os.path.exists(path + "-shm") and os.path.getsize(path + "-shm") >= _INDEX_BYTES
    return (not has_index and is_full(folder)) or not (has_log or os.access(folder, os.W_OK))


def is_full(folder: str) -> bool:
    """Root may also use the blocks that a file system holds back."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    return bool(disk.f_blocks) and (
        disk.f_bfree * disk.f_frsize < _LEAST_ROOM or (disk.f_files > 0 and not disk.f_ffree)
    )


def try_lock(path: str, patience: float) -> None:
    """Raises if another process holds the store for that long."""
    with closing(_connect(path, "mode=rw", patience=patience)) as db, transaction(db):
        pass


def _connect(
    path: str,
    query: str,
    factory: type[sqlite3.Connection] = sqlite3.Connection,
    patience: float = _BUSY_SECONDS,
) -> sqlite3.Connection:
    quoted = "".join(f"%{byte:02x}" for byte in os.fsencode(path))
    return sqlite3.connect(
        f"file:{quoted}?{query}",
        uri=True,
        timeout=patience,
        isolation_level=None,
        check_same_thread=False,
        factory=factory,
    )


def _version(db: sqlite3.Connection, path: str) -> int:
    """The format that the file claims, or 0 if it is empty."""
    application, version, objects = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not objects:
        return 0
    if application != schema.APPLICATION_ID or version < 1:
        raise Damaged(f"{path} is an SQLite file, but not an agentwatch store")
    newest = schema.newest().version
    if version > newest:
        raise AgentwatchError(
            f"{path} has format {version}, and this agentwatch reads up to {newest};"
            " upgrade agentwatch"
        )
    return int(version)


@contextmanager
def transaction(db: sqlite3.Connection, kind: str = "IMMEDIATE") -> Iterator[None]:
    db.execute(f"BEGIN {kind}")
    try:
        yield
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turn SQLite's and the file system's errors into ones that name the file."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise AgentwatchError(f"cannot use the store {path}: {error}") from None
    except (sqlite3.DatabaseError, UnicodeDecodeError, json.JSONDecodeError) as error:
        raise Damaged(f"{path} is damaged: {error}; restore it or move it aside") from None
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f"cannot use {error.filename}" if error.filename else "cannot read or write"
        raise AgentwatchError(f"{place}: {error.strerror}") from None
