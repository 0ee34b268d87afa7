"""The daemon's end of the runs' events. It reads them from the ring, or else from the spool."""

import contextlib
import os
import select
import threading
from collections.abc import Callable
from typing import NamedTuple

from agentwatch.kernel import abi, libbpf
from agentwatch.kernel.events.ring import Raw, Ring
from agentwatch.kernel.events.spool import Spool
from agentwatch.kernel.maps import HashMap

SHARED = 0  # in place of a run's number: under ABI version 1, all runs have one ring
_SHARED_BYTES = 1 << 24
_POLL = 0.0002


class FeedPlace(NamedTuple):
    """A point among one feed's events."""

    feed: int
    position: int


def position_name(key: int) -> str:
    """Under which the store keeps how far it has got in that feed."""
    return f"ring-{key}" if key else "ring"


class Feed:
    """With a spool, a spooler moves the ring on. With no ring, the spool is all that is left."""

    def __init__(self, key: int, ring: Ring | None, spool: Spool | None, stored: int = 0) -> None:
        self.key, self.ring, self.spool = key, ring, spool
        self.name = position_name(key)
        self._left = spool.extent() if spool and not ring else range(0)
        self.stored = 0
        self.commit(max(stored, self._left.start, ring.stored if ring else 0))

    @property
    def produced(self) -> int:
        return self.ring.produced if self.ring else max(self._left.stop, self.stored)

    def read(self, limit: int) -> tuple[list[Raw], int]:
        """The next events, and the position after them. If that moves with none, some are lost."""
        ring, position = self.ring, self.stored
        if position >= self.produced:
            return [], position
        if ring and ring.consumed <= position:
            raws, size = ring.read(position, limit)
            if ring.consumed <= position:  # still, so nothing has overwritten them
                return raws, position + size
        until = ring.consumed if ring else self.produced
        return self.spool.read(position, until, limit) if self.spool else ([], until)

    def commit(self, position: int) -> None:
        self.stored = position
        if self.ring:
            self.ring.stored = position
            if not self.spool:
                self.ring.advance(position)


class Feeds:
    def __init__(self, pins: str) -> None:
        self.open: dict[int, Feed] = {}
        # By edge: a ring reads as ready whenever it holds anything at all.
        self.wakeups = select.epoll()
        self._rings = -1
        if os.path.exists(path := f"{pins}/maps/rings"):
            self._rings = libbpf.pinned(path)
        else:
            ring = Ring(libbpf.pinned(f"{pins}/maps/ring"), _SHARED_BYTES)
            self._add(Feed(SHARED, ring, None, ring.consumed))

    @property
    def shared(self) -> Feed | None:
        return self.open.get(SHARED)

    def of(self, run_no: int) -> Feed | None:
        return self.shared or self.open.get(run_no)

    def place(self, run_no: int) -> FeedPlace | None:
        """Where the run's events end now."""
        feed = self.of(run_no)
        return FeedPlace(feed.key, feed.produced) if feed else None

    def is_paused(self, run_no: int) -> bool:
        feed = self.of(run_no)
        return bool(feed and feed.ring and feed.ring.is_paused)

    def create(self, run_no: int, spool: Spool | None) -> None:
        if self.shared:
            return
        ring = Ring(libbpf.create_ring(abi.RING_BYTES))
        putting = self._change(lambda rings: rings.put((run_no,), (ring.fd,)))
        while putting.is_alive() and not _table(self._rings).get(run_no):
            putting.join(_POLL)
        if not _table(self._rings).get(run_no):
            raise OSError("the kernel takes no further ring")
        self._add(Feed(run_no, ring, spool))

    def adopt(self, run_no: int, spool: Spool | None, stored: Callable[[str], int]) -> None:
        """`stored` gives the store's position of that name."""
        if not self.shared:
            ring = ring_of(self._rings, run_no)
            self._add(Feed(run_no, ring, spool, stored(position_name(run_no))))

    def drop(self, run_no: int) -> None:
        if not self.shared and _table(self._rings).get(run_no):
            self._change(lambda rings: rings.discard(run_no))
        self.open.pop(run_no, None)

    def close(self) -> None:
        self.open.clear()
        self.wakeups.close()
        if self._rings >= 0:
            os.close(self._rings)
            self._rings = -1

    def _add(self, feed: Feed) -> None:
        self.open[feed.key] = feed
        if feed.ring:
            self.wakeups.register(feed.ring.fd, select.EPOLLIN | select.EPOLLET)

    def _change(self, change: Callable[[HashMap], None]) -> threading.Thread:
        """It takes effect at once, but the kernel then waits some milliseconds for all CPUs."""
        fd = os.dup(self._rings)

        def run() -> None:
            with contextlib.suppress(OSError):
                change(_table(fd))
            os.close(fd)

        (thread := threading.Thread(target=run, name="rings", daemon=True)).start()
        return thread


def ring_of(rings: int, run_no: int) -> Ring | None:
    found = _table(rings).get(run_no)
    return Ring(libbpf.map_by_id(found[0])) if found else None


def _table(rings: int) -> HashMap:
    """A ring goes in as its descriptor, and comes out as its id."""
    return HashMap(rings, "I", "I")
