"""Records on their way to the store.

A call must be on disk before its tool runs, but cannot wait for the recorder's transaction. So it
is appended to a file here, which survives `kill -9`, and the store remembers how far it has read.
An end names the place among its run's events that it must follow. Other records pass it meanwhile.
Each line names its format, as a daemon appends to what an earlier release has left.
"""

import collections
import contextlib
import errno
import itertools
import json
import os
import threading
import time
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.versions import JsonObject, Versions
from agentwatch.kernel.events.feeds import SHARED, FeedPlace

_encode = json.JSONEncoder(separators=(",", ":")).encode
_MAX_WAITING_BYTES = 64 << 20
_KEPT_FOR = 5.0  # seconds
_OPEN = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW


def _name_the_fields(entry: JsonObject) -> JsonObject:
    """Format 1 to 2."""
    named = dict(zip(("seq", "stamp", "kind", "fields"), entry["row"], strict=True))
    if named["kind"] == "resolve":
        who = named["fields"].pop("who")
        named["fields"].update(zip(("run", "call", "pid", "tid", "ppid"), who, strict=True))
    stamp = named.pop("stamp")
    return named | {"after": [SHARED, stamp] if named["kind"].endswith("_end") else None}


_VERSIONS = Versions([_name_the_fields])


def _body(after: FeedPlace | None, kind: str, fields: dict[str, Any]) -> str:
    return _encode({"after": after, "kind": kind, "fields": fields})


def _line(seq: int, body: str) -> bytes:
    return f'{{"format":{_VERSIONS.newest},"seq":{seq},{body[1:]}\n'.encode("ascii")


class JournalEntry(NamedTuple):
    seq: int
    after: FeedPlace | None
    kind: str
    fields: dict[str, Any]
    size: int


class Journal:
    """`position` gives what the store has kept of `positions`, by name."""

    def __init__(self, path: str, position: Callable[[str], int]) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._fd = os.open(path, _OPEN, 0o600)
        self._stale_since: float | None = None
        self._lacks_some = False  # the disk was full
        self.was_damaged = False  # so records may be missing that an earlier daemon had kept
        self._size = self._waiting_bytes = 0
        self.last = self._highest_stored = position("journal")
        # By the feed that they wait for. Under None are those that wait for nothing.
        self._lanes: dict[int | None, collections.deque[JournalEntry]] = {}
        try:
            self._read_back(position("journal_passed"))
        except BaseException:
            self.close()
            raise

    @property
    def waiting(self) -> list[JournalEntry]:
        with self._lock:
            return sorted(itertools.chain(*self._lanes.values()))

    @property
    def is_empty(self) -> bool:
        return not self._lanes

    @property
    def feeds(self) -> list[int]:
        """Those that an end waits for."""
        return [key for key in list(self._lanes) if key is not None]

    @property
    def is_full(self) -> bool:
        return self._waiting_bytes > _MAX_WAITING_BYTES

    def add(
        self,
        kind: str,
        fields: dict[str, Any],
        *,
        must: bool = False,
        after: FeedPlace | None = None,
    ) -> None:
        """With `must`, raises unless the record is on disk, so the caller can stop in time."""
        body = _body(after, kind, fields)  # slow, so not locked
        with self._lock:
            entry = JournalEntry(self.last + 1, after, kind, fields, len(body))
            line = _line(entry.seq, body)
            if must and self.is_full:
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
                self._lacks_some = True
            self._keep(entry)

    def due(
        self, is_reached: Callable[[FeedPlace], bool], limit: int
    ) -> tuple[list[JournalEntry], bool]:
        """The records that wait for no event, and whether they are all.

        If over `limit` never had to wait, it gives only the first of those.
        """
        with self._lock:
            if len(prompt := self._lanes.get(None, ())) > limit:
                return list(itertools.islice(prompt, limit)), False
            ready = (
                itertools.takewhile(lambda e: not e.after or is_reached(e.after), lane)
                for lane in self._lanes.values()
            )
            return sorted(itertools.chain(*ready)), True

    def positions(self, due: list[JournalEntry]) -> dict[str, int]:
        """For the store to keep with them: the last record that it has, and the first it lacks."""
        taken = {entry.seq for entry in due}
        highest = max([self._highest_stored, *taken])
        with self._lock:
            left = (
                next((e.seq for e in lane if e.seq not in taken), highest)
                for lane in self._lanes.values()
            )
            first = min(left, default=highest)
        return {"journal": highest, "journal_passed": first if first < highest else 0}

    def has_stored(self, last: int, feeds: Container[int]) -> bool:
        """Whether nothing up to that record waits, apart from the ends of other feeds."""
        with self._lock:
            lanes = self._lanes.items()
            return all(lane[0].seq > last for key, lane in lanes if key is None or key in feeds)

    def stored(self, due: list[JournalEntry]) -> None:
        with self._lock:
            for entry in due:
                lane = self._lanes[key := entry.after and entry.after.feed]
                self._waiting_bytes -= lane.popleft().size
                self._highest_stored = max(self._highest_stored, entry.seq)
                if not lane:
                    del self._lanes[key]
            if not self._lanes and self._size:
                with contextlib.suppress(OSError):  # such as a disk that has turned read-only
                    os.ftruncate(self._fd, 0)
                    self._size, self._stale_since, self._lacks_some = 0, None, False
            if self._size and due:
                self._stale_since = self._stale_since or time.monotonic()

    def tidy(self) -> None:
        """Writes the file anew if it lacks a record, or has long held one that is stored.

        Its records are not masked yet, and under steady load it is never empty.
        """
        with self._lock, contextlib.suppress(OSError):
            is_stale = self._stale_since and time.monotonic() - self._stale_since > _KEPT_FOR
            if not (is_stale or self._lacks_some or not os.fstat(self._fd).st_nlink):
                return
            entries = sorted(itertools.chain(*self._lanes.values()))
            data = b"".join(_line(e.seq, _body(e.after, e.kind, e.fields)) for e in entries)
            fd = os.open(draft := self._path + ".new", _OPEN | os.O_TRUNC, 0o600)
            try:
                if os.write(fd, data) == len(data):
                    os.rename(draft, self._path)
                    fd, self._fd = self._fd, fd
                    self._size, self._stale_since, self._lacks_some = len(data), None, False
            finally:
                os.close(fd)
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft)

    def close(self) -> None:
        os.close(self._fd)

    def _read_back(self, passed: int) -> None:
        """Keeps the entries that the store lacks, and drops a last line that a crash cut short.

        The store may have some of the ends from `passed` on. It skips those when they come again.
        """
        with open(self._fd, "rb", closefd=False) as lines:
            for line in lines:
                try:
                    stored = json.loads(line[:-1])
                except ValueError:
                    if not line.endswith(b"\n"):  # nobody was told that this one was kept
                        break
                    self.was_damaged, self._size = True, self._size + len(line)
                    continue
                if isinstance(stored, list):  # format 1 does not name its format
                    stored = {"format": 1, "row": stored}
                entry = _VERSIONS.upgrade(stored, f"an entry of {self._path}")
                self._size += len(line)
                seq, after = entry["seq"], entry["after"] and FeedPlace(*entry["after"])
                if seq > self._highest_stored or (after and 0 < passed <= seq):
                    self._keep(JournalEntry(seq, after, entry["kind"], entry["fields"], len(line)))
        os.ftruncate(self._fd, self._size)
        self._stale_since = time.monotonic() if self._size else None

    def _keep(self, entry: JournalEntry) -> None:
        self.last = max(self.last, entry.seq)
        self._waiting_bytes += entry.size
        self._lanes.setdefault(entry.after and entry.after.feed, collections.deque()).append(entry)
