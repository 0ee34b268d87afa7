"""Records on their way to the store.

A call must be on disk before its tool runs, but cannot wait for the recorder's transaction. So it
is appended to a file here, which survives `kill -9`, and the store remembers how far it has read.
Each record is stamped with the ring's position, which orders it among the kernel's events.
Each line names its format, as a daemon appends to what an earlier release has left.
"""

import collections
import contextlib
import errno
import json
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.versions import JsonObject, Versions

_encode = json.JSONEncoder(separators=(",", ":")).encode
_MAX_WAITING_BYTES = 64 << 20


def _name_the_fields(entry: JsonObject) -> JsonObject:
    """Format 1 to 2."""
    named = dict(zip(("seq", "stamp", "kind", "fields"), entry["row"], strict=True))
    if named["kind"] == "resolve":
        who = named["fields"].pop("who")
        named["fields"].update(zip(("run", "call", "pid", "tid", "ppid"), who, strict=True))
    return named


_VERSIONS = Versions([_name_the_fields])


class JournalEntry(NamedTuple):
    seq: int
    stamp: int
    kind: str
    fields: dict[str, Any]
    size: int


class Journal:
    def __init__(self, path: str, stored: int, stamp: Callable[[], int]) -> None:
        self._path = path
        self._stamp = stamp
        self._lock = threading.Lock()
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        self._size = self._waiting_bytes = 0
        self.last = stored
        self.waiting = collections.deque[JournalEntry]()
        try:
            self._read_back()
        except BaseException:
            self.close()
            raise

    def add(self, kind: str, fields: dict[str, Any], *, must: bool = False) -> None:
        """With `must`, raises unless the record is on disk, so the caller can stop in time."""
        body = _encode({"kind": kind, "fields": fields})  # the slow part, outside the lock
        with self._lock:
            entry = JournalEntry(self.last + 1, self._stamp(), kind, fields, len(body))
            start = f'"format":{_VERSIONS.newest},"seq":{entry.seq},"stamp":{entry.stamp}'
            line = f"{{{start},{body[1:]}\n".encode("ascii")
            if must and self._waiting_bytes > _MAX_WAITING_BYTES:
                raise AgentwatchError("the store takes no records; see `agentwatch status`")
            try:
                if os.pwrite(self._fd, line, self._size) != len(line):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                self._size += len(line)
            except OSError as error:
                with contextlib.suppress(OSError):
                    os.ftruncate(self._fd, self._size)
                if must:
                    raise AgentwatchError(f"cannot write {self._path}: {error.strerror}") from None
            self._keep(entry)

    def upto(self, position: int, limit: int) -> list[JournalEntry]:
        """The first records that were made before the ring passed `position`."""
        found: list[JournalEntry] = []
        with self._lock:
            for entry in self.waiting:
                if entry.stamp > position or len(found) == limit:
                    break
                found.append(entry)
        return found

    def stored(self, count: int) -> None:
        with self._lock:
            for _ in range(count):
                self._waiting_bytes -= self.waiting.popleft().size
            if not self.waiting and self._size:
                os.ftruncate(self._fd, 0)
                self._size = 0

    def close(self) -> None:
        os.close(self._fd)

    def _read_back(self) -> None:
        """Keeps the entries that the store lacks, and drops a last line that a crash cut short."""
        with open(self._fd, "rb", closefd=False) as lines:
            for line in lines:
                try:
                    stored = json.loads(line[:-1])
                except ValueError:  # nobody was told that this one was kept
                    break
                if isinstance(stored, list):  # format 1 does not name its format
                    stored = {"format": 1, "row": stored}
                entry = _VERSIONS.upgrade(stored, f"an entry of {self._path}")
                self._size += len(line)
                if entry["seq"] > self.last:
                    # A position in an earlier ring may be one that this ring never reaches.
                    stamp = min(entry["stamp"], self._stamp())
                    self._keep(
                        JournalEntry(entry["seq"], stamp, entry["kind"], entry["fields"], len(line))
                    )
        os.ftruncate(self._fd, self._size)

    def _keep(self, entry: JournalEntry) -> None:
        self.last = entry.seq
        self._waiting_bytes += entry.size
        self.waiting.append(entry)
