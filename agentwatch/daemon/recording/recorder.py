"""Moves the ring and the journal into the store, each record exactly once.

Both positions are committed in the batch's own transaction, and only then does the ring advance.
"""

import logging
import os
import select
import signal
import sqlite3
import threading
import time
from collections.abc import Callable

from agentwatch.core.errors import AgentwatchError
from agentwatch.daemon.recording.decoder import Decoder
from agentwatch.daemon.recording.effect_signals import EffectSignals
from agentwatch.daemon.recording.journal import Journal, JournalEntry
from agentwatch.daemon.state import killing
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi
from agentwatch.kernel.engine import Engine
from agentwatch.store.write.event_row import EventRow
from agentwatch.store.write.writer import Writer

_log = logging.getLogger(__name__)

_EVENTS_A_BATCH = 8192
_RECORDS_A_BATCH = 1024
_POLL = 0.05
_IDLE_POLL = 1.0
_RETRY = 0.25
_CATCH_UP = 5.0
_RELEASE_AT = abi.RING_BYTES // 4
_LATE = ("call_end", "run_end")


def resume(engine: Engine, writer: Writer) -> None:
    """Moves the ring on to where the store has got, if the store has seen this ring before."""
    if writer.position("ring_instance") == engine.settings.instance:
        engine.ring.advance(max(engine.ring.consumed, writer.position("ring")))
    else:
        writer.append([], [], {"ring_instance": engine.settings.instance, "ring": 0})


class Recorder:
    def __init__(
        self,
        engine: Engine,
        writer: Writer,
        journal: Journal,
        runs: dict[int, LiveRun],
        on_exit: Callable[[LiveRun, int], None],
        on_stored: Callable[[JournalEntry], None],
    ) -> None:
        self._engine, self._writer, self._journal, self._runs = engine, writer, journal, runs
        self._decoder = Decoder(engine, runs, on_exit)
        self._on_stored = on_stored
        self.signals = EffectSignals(runs)
        self._wake = os.eventfd(0)
        self._progress = threading.Condition()
        self._journal_stored = writer.position("journal")
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="recorder", daemon=True)
        self._busy_since: float | None = None
        self.events = 0
        self.stalled: str | None = None

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        os.eventfd_write(self._wake, 1)

    def flush(self, timeout: float) -> bool:
        """Whether all that has happened so far was stored in time."""
        ring = self._engine.ring
        produced, last = ring.produced, self._journal.last
        self.wake()
        with self._progress:
            return self._progress.wait_for(
                lambda: self._journal_stored >= last and ring.consumed >= produced, timeout
            )

    def catch_up(self) -> None:
        """A flush for a caller that should not be held up by a store that is locked or full."""
        if self._busy_since is None or time.monotonic() - self._busy_since < _CATCH_UP:
            self.flush(_CATCH_UP)

    def stop(self, timeout: float) -> bool:
        """False if it is still waiting for the store. What is not stored stays for the next one."""
        self._stopping.set()
        self.wake()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _serve(self) -> None:
        try:
            with select.epoll() as events:
                # By edge: the ring reads as ready whenever it holds anything at all.
                events.register(self._engine.ring.fd, select.EPOLLIN | select.EPOLLET)
                events.register(self._wake, select.EPOLLIN | select.EPOLLET)
                while not self._stopping.is_set():
                    if not self._store_batch():
                        events.poll(_POLL if self._runs or self._journal.waiting else _IDLE_POLL)
        except BaseException:
            # Runs stay enforced, and the next daemon takes over where the store ends.
            _log.exception("the recorder failed")
            os._exit(1)

    def _store_batch(self) -> bool:
        """True if more may be waiting."""
        ring = self._engine.ring
        raws, end = ring.read(ring.consumed, _EVENTS_A_BATCH)
        entries = self._journal.upto(end, _RECORDS_A_BATCH)
        if len(entries) == _RECORDS_A_BATCH:  # no event may get ahead of its call's record
            raws, end = ring.read(ring.consumed, _EVENTS_A_BATCH, entries[-1].stamp)
        if raws or entries:
            rows = self._decoder.rows(raws)
            resolves = [self._decoder.lookup_row(e.fields) for e in entries if e.kind == "resolve"]
            if resolves:
                rows = sorted(resolves + rows, key=lambda row: row.time)
            if not self._append(entries, rows, end):
                return False
            ring.advance(end)
            self.events += len(rows)
            self._journal.stored(len(entries))
            for entry in entries:
                if entry.kind in _LATE:
                    self._on_stored(entry)
            with self._progress:
                self._journal_stored = entries[-1].seq if entries else self._journal_stored
                self._progress.notify_all()
        if ring.produced - ring.consumed < _RELEASE_AT:
            self._release_brakes()
        return len(raws) == _EVENTS_A_BATCH or len(entries) == _RECORDS_A_BATCH

    def _append(self, entries: list[JournalEntry], rows: list[EventRow], end: int) -> bool:
        first = [(e.kind, e.fields) for e in entries if e.kind not in (*_LATE, "resolve")]
        late = [(e.kind, e.fields) for e in entries if e.kind in _LATE]
        self.signals.note(first, rows, late)
        positions = {"ring": end, "journal": entries[-1].seq if entries else self._journal_stored}
        self._busy_since = time.monotonic()
        while True:
            try:
                self._writer.append(first, rows, positions, late)
            except (sqlite3.Error, AgentwatchError, OSError) as error:
                if not self.stalled:
                    _log.error("the store takes no records, so runs will be held back: %s", error)
                self.stalled = str(error)
                if self._stopping.wait(_RETRY):
                    return False
            else:
                if self.stalled:
                    _log.info("the store takes records again")
                self.stalled = self._busy_since = None
                return True

    def _release_brakes(self) -> None:
        braked = self._engine.braked
        for (pid,) in list(braked):
            (no,) = braked.get(pid) or (0,)
            braked.discard(pid)  # first: see `settle` in ebpf/event.h
            if run := self._runs.get(no):
                killing.send(run, pid, signal.SIGCONT)
