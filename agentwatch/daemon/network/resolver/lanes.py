"""Threads for a run's queries. Those that wait for a silent server must not hold up the others."""

import collections
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

MAX_LANES = 4  # then one more, which the other servers share
WORKERS = 64  # of a lane
MAX_WAITING = 512  # in a lane. The oldest is dropped, and its client asks again.

_Job = Callable[[], None]


@dataclass
class _Lane:
    waiting: collections.deque[_Job] = field(
        default_factory=lambda: collections.deque(maxlen=MAX_WAITING)
    )
    workers: int = 0


class Lanes:
    """One for each server that is being asked. A thread ends when its lane is empty."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lanes: dict[str | None, _Lane] = {}

    def submit(self, server: str | None, job: _Job) -> None:
        """The job must not raise."""
        with self._lock:
            if server not in self._lanes and len(self._lanes) >= MAX_LANES:
                server = None
            lane = self._lanes.setdefault(server, _Lane())
            lane.waiting.append(job)
            if lane.workers < WORKERS:
                threading.Thread(
                    target=self._work, args=(server, lane), name="resolver", daemon=True
                ).start()
                lane.workers += 1

    def _work(self, server: str | None, lane: _Lane) -> None:
        while True:
            with self._lock:
                if not lane.waiting:
                    lane.workers -= 1
                    if not lane.workers:
                        del self._lanes[server]
                    return
                job = lane.waiting.pop()  # in a backlog, the older ones' clients may have left
            job()
