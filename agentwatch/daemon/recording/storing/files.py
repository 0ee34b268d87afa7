"""Notices what others do to the store's files, which SQLite would not, and puts them right."""

import contextlib
import os
import sqlite3
import threading
import time

from agentwatch.core.errors import AgentwatchError
from agentwatch.store import chain, database, health
from agentwatch.store.health import StoreFault

_SIDES = ("-wal", "-shm")
_MAGIC = b"SQLite format 3\0"


class StoreFiles:
    """The files as they were when the daemon opened them."""

    def __init__(self, path: str) -> None:
        self._path = path
        # Closing it would drop the locks that SQLite holds on the file, so it outlives those.
        self._fd = os.open(path, os.O_RDONLY)
        self._inodes = {side: os.stat(path + side).st_ino for side in ("", *_SIDES)}
        self._stamp = self._changed()
        self._checking: threading.Thread | None = None
        self._damage: StoreFault | None = None

    def fault(self, head: chain.Head) -> StoreFault | None:
        for side, inode in self._inodes.items():
            try:
                if os.stat(self._path + side).st_ino != inode:
                    return StoreFault("replaced", f"{self._path}{side} was replaced")
            except (FileNotFoundError, NotADirectoryError):
                return StoreFault("deleted", f"{self._path}{side} was deleted or moved")
        if os.pread(self._fd, len(_MAGIC), 0) != _MAGIC:
            return StoreFault("corrupt", f"{self._path} is damaged: it was overwritten")
        stamp = self._changed()
        if stamp != self._stamp and not (self._checking and self._checking.is_alive()):
            # Perhaps only a prune. It takes a walk through the file to tell.
            self._stamp = stamp
            self._checking = threading.Thread(target=self._check, args=(head,), daemon=True)
            self._checking.start()
            self._checking.join(health.LOCK_PATIENCE)
        return self._damage

    def note_own_write(self) -> None:
        self._stamp = self._changed()

    def is_at_path(self) -> bool:
        try:
            return os.stat(self._path).st_ino == self._inodes[""]
        except OSError:
            return False

    def close(self) -> None:
        """After the connection."""
        if self._checking:
            self._checking.join()
        os.close(self._fd)

    def _changed(self) -> tuple[int, int]:
        facts = os.fstat(self._fd)
        return facts.st_mtime_ns, facts.st_size

    def _check(self, ours: chain.Head) -> None:
        try:
            with contextlib.closing(database.open_to_read(self._path)) as db:
                head = chain.read_head(db)
                if not head or head.store != ours.store or head.seq < ours.seq:
                    text = f"{self._path} was overwritten with another store, or an earlier copy"
                    self._damage = StoreFault("corrupt", text)
                elif (said := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                    raise sqlite3.DatabaseError(said.splitlines()[-1])
        except (sqlite3.Error, AgentwatchError) as error:
            if health.is_damage(error):
                self._damage = health.of_error(self._path, error)


def set_aside(path: str, why: str, *, with_log: bool) -> str | None:
    """Clears the way for another store. It gives the new name of what lay there."""
    aside = f"{path}.{why}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    while os.path.lexists(aside):
        aside += "+"
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path + "-shm")
    with contextlib.suppress(FileNotFoundError):
        if with_log:
            os.rename(path + "-wal", aside + "-wal")
        else:
            os.unlink(path + "-wal")
    try:
        os.rename(path, aside)
    except FileNotFoundError:
        return None
    return aside
