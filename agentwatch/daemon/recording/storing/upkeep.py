"""Looks after the store and the journal on a thread of its own, as a slow disk may hold it up."""

import contextlib
import threading

from agentwatch.core.layout import Layout
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.recording.storing.limits import Pruner, StoreLimits
from agentwatch.daemon.recording.storing.scribe import Scribe
from agentwatch.store import database, reserve

_TICK = 1.0


class Upkeep:
    def __init__(self, layout: Layout, scribe: Scribe, journal: Journal) -> None:
        self._layout, self._scribe, self._journal = layout, scribe, journal
        self.pruner = Pruner(layout, StoreLimits())
        self._stopping = threading.Event()

    def start(self, limits: StoreLimits) -> None:
        self.pruner = Pruner(self._layout, limits)
        threading.Thread(target=self._serve, name="upkeep", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _serve(self) -> None:
        on_disk = None
        while not self._stopping.is_set():
            self._scribe.tend()
            self._journal.tidy()
            reserve.keep(self._layout.store)
            self.pruner.tick()
            # Or a power cut could take back a whole run, and leave nothing to mark.
            if (head := self._scribe.head) != on_disk:
                with contextlib.suppress(OSError):
                    database.flush(self._layout.store)
                    on_disk = head
            self._stopping.wait(_TICK)
