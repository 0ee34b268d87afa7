"""Room for a prune on a full disk. SQLite logs about as much as it is about to remove."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from typing import TypeVar

from agentwatch.core.errors import AgentwatchError
from agentwatch.store import database, reserve

_Result = TypeVar("_Result")
_FIRST_GIFT = 128 << 10


class NoRoom(AgentwatchError):
    """The disk is full, and the reserve is spent."""


def free(path: str) -> int:
    disk = os.statvfs(os.path.dirname(path))
    return disk.f_bfree * disk.f_frsize + reserve.size(path)


def make_some(path: str) -> None:
    """Enough to open the store."""
    if database.is_full(os.path.dirname(path)):
        reserve.give_up(path, _FIRST_GIFT)


def drawing_on_reserve(path: str, write: Callable[[], _Result]) -> _Result:
    """Frees it bit by bit, and only when it is needed, as whatever filled the disk may go on."""
    gift = _FIRST_GIFT
    while True:
        try:
            return write()
        except sqlite3.OperationalError as error:
            if "is full" not in str(error) and not database.is_full(os.path.dirname(path)):
                raise
            if not reserve.give_up(path, gift):
                raise NoRoom(f"the disk of {path} is too full even to prune it") from None
            gift *= 2


@contextlib.contextmanager
def without_log(path: str, tell: Callable[[str], None]) -> Iterator[sqlite3.Connection]:
    """A connection that needs no room. A crash would damage the store, so a copy waits meanwhile.

    Raises NoRoom if another process has the store open, or no other disk has room for the copy.
    """
    with contextlib.closing(database.open_alone(path)) as db:
        try:
            db.execute("PRAGMA journal_mode = MEMORY").fetchall()
        except sqlite3.OperationalError as error:
            raise NoRoom(
                f"the disk of {path} is too full even to prune it ({error}); stop what has the"
                " store open, or free a few megabytes, and prune again"
            ) from None
        try:
            folder = _copy(db, path)
            tell(f"the disk is full, so a copy is kept in {folder} until the prune is done")
            try:
                yield db
            except (AgentwatchError, sqlite3.OperationalError):  # rolled back
                shutil.rmtree(folder)
                raise
            shutil.rmtree(folder)
        finally:
            with contextlib.suppress(sqlite3.Error):  # or else the next daemon does it
                db.execute("PRAGMA journal_mode = WAL").fetchall()


def _copy(db: sqlite3.Connection, path: str) -> str:
    for place in os.environ.get("TMPDIR"), "/var/tmp", "/tmp", "/dev/shm":
        if place and os.path.isdir(place) and shutil.disk_usage(place).free > os.path.getsize(path):
            folder = tempfile.mkdtemp(prefix="agentwatch-prune-", dir=place)
            with contextlib.closing(sqlite3.connect(f"{folder}/events.db")) as copy:
                db.backup(copy)
            return folder
    raise NoRoom(
        f"the disk of {path} is too full even to prune it; free a few megabytes, or name a folder"
        " with room for a copy of the store in TMPDIR"
    )
