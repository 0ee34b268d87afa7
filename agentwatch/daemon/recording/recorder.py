"""Moves the runs' events and the journal into the store, each record exactly once.

All positions are committed in the batch's own transaction.
"""

import logging
import os
import select
import sqlite3
import threading
import time
from collections.abc import Callable
from functools import partial

from agentwatch.core.errors import AgentwatchError
from agentwatch.daemon.recording import gaps
from agentwatch.daemon.recording.alerting import Alerting
from agentwatch.daemon.recording.decoder import Decoder
from agentwatch.daemon.recording.effect_signals import EffectSignals
from agentwatch.daemon.recording.egress import requests, tunnels
from agentwatch.daemon.recording.journal import Journal, JournalEntry
from agentwatch.daemon.recording.pacing import Pacing
from agentwatch.daemon.recording.storing.scribe import Scribe
from agentwatch.daemon.recording.traffic import TrafficReader
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel.engine import Engine
from agentwatch.kernel.events import brakes
from agentwatch.kernel.events.feeds import Feed, FeedPlace, position_name
from agentwatch.store.write.event_row import EventRow
from agentwatch.store.write.writer import Writer

_log = logging.getLogger(__name__)

NO_RUN = -1  # for a flush of only the records that follow no event

_RECORDS_A_BATCH = 1024
_POLL = 0.05
_IDLE_POLL = 1.0
_RETRY = 0.25
_CATCH_UP = 5.0
_DRAIN, _FAILING = 600.0, 2.0
_ENDS = ("call_end", "run_end")
_LATE = (*_ENDS, "flow")
_EVENTS = ("resolve", "http", tunnels.KIND)  # those that come by the journal


def resume(engine: Engine, writer: Writer) -> None:
    """Moves an earlier release's shared ring on to where the store has got, if it has seen it."""
    if not (feed := engine.feeds.shared):
        return
    if writer.position("ring_instance") == engine.settings.instance:
        feed.commit(max(feed.stored, writer.position(feed.name)))
    else:
        writer.append([], [], {"ring_instance": engine.settings.instance, feed.name: 0})


class Recorder:
    def __init__(
        self,
        engine: Engine,
        writer: Scribe,
        journal: Journal,
        runs: dict[int, LiveRun],
        on_exit: Callable[[LiveRun, int], None],
        on_stored: Callable[[JournalEntry], None],
    ) -> None:
        self._engine, self._writer, self._journal, self._runs = engine, writer, journal, runs
        self._decoder = Decoder(engine, runs, on_exit)
        self._on_stored = on_stored
        self._pacing = Pacing()
        self.signals = EffectSignals(runs)
        self.alerts = Alerting(runs, counted=bool(engine.flows))
        self.traffic = TrafficReader(engine, journal, runs)
        self._wake = os.eventfd(0)
        self._progress = threading.Condition()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="recorder", daemon=True)
        self._busy_since: float | None = None
        self.events = 0
        self.stalled: str | None = None

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        os.eventfd_write(self._wake, 1)

    def flush(self, timeout: float, run: int | None = None) -> bool:
        """Whether all that has happened so far was stored in time: in one run, or in all."""
        feeds, last = self._engine.feeds, self._journal.last
        places = filter(None, map(feeds.place, list(feeds.open) if run is None else [run]))
        ends = {place.feed: place for place in places}
        lanes = {*ends, *(self._journal.feeds if run is None else [run])}
        self.wake()
        with self._progress:
            return self._progress.wait_for(
                lambda: (
                    self._journal.has_stored(last, lanes)
                    and all(self._is_reached({}, place) for place in ends.values())
                ),
                timeout,
            )

    def drain(
        self, timeout: float = _DRAIN, run: int | None = None, if_failing: float = _FAILING
    ) -> str | None:
        """A flush that gives up sooner on a store that fails. It gives the reason if it does."""
        began = time.monotonic()
        while not self.flush(min(if_failing, timeout), run):
            if self.stalled or time.monotonic() - began >= timeout:
                return self.stalled or "it is very slow"
        return None

    def catch_up(self, run: LiveRun) -> None:
        """A flush for a caller that should not be held up by a store that is locked or full."""
        since = self._busy_since
        if not self.stalled and (since is None or time.monotonic() - since < _CATCH_UP):
            self.drain(_CATCH_UP, run.no, _RETRY)

    def stop(self, timeout: float) -> bool:
        """False if it is still waiting for the store. What is not stored stays for the next one."""
        self._stopping.set()
        self.wake()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _serve(self) -> None:
        try:
            wakeups = self._engine.feeds.wakeups
            wakeups.register(self._wake, select.EPOLLIN | select.EPOLLET)
            while not self._stopping.is_set():
                if not self._store_batch():
                    usual = _POLL if self._runs or not self._journal.is_empty else _IDLE_POLL
                    wakeups.poll(self._pacing.pause(usual))
        except BaseException:
            # Runs stay enforced, and the next daemon takes over where the store ends.
            _log.exception("the recorder failed")
            os._exit(1)

    def _store_batch(self) -> bool:
        """True if more may be waiting."""
        shares = self._pacing.shares(list(self._engine.feeds.open.values()))
        taken = {feed: feed.read(share) for feed, share in shares.items()}
        ends = {feed: end for feed, (_, end) in taken.items() if end > feed.stored}
        entries, are_all = self._journal.due(partial(self._is_reached, ends), _RECORDS_A_BATCH)
        if not are_all:  # no event may get ahead of its call's record
            ends = {}
        if ends or entries:
            for feed in ends:
                if not taken[feed][0]:
                    self._note_gap(feed)
            rows = self._decoder.rows([raw for feed in ends for raw in taken[feed][0]])
            others = [self._row(entry) for entry in entries if entry.kind in _EVENTS]
            if others or len(ends) > 1:
                rows = sorted(others + rows, key=lambda row: row.time)
            if not self._append(entries, rows, ends):
                return False
            for feed, end in ends.items():
                feed.commit(end)
            self.events += len(rows)
            for entry in entries:
                if entry.kind in _ENDS:
                    self._on_stored(entry)
            self._journal.stored(entries)
            with self._progress:
                self._progress.notify_all()
        self._release_brakes()
        self._pacing.note(entries)
        is_behind = any(len(raws) == shares[f] or _is_spooled(f) for f, (raws, _) in taken.items())
        return is_behind or not are_all

    def _row(self, entry: JournalEntry) -> EventRow:
        if entry.kind == "http":
            return requests.row(entry.fields, self._runs.get(entry.fields["run"]))
        if entry.kind == tunnels.KIND:
            return tunnels.row(entry.fields, self._runs.get(entry.fields["run"]))
        return self._decoder.lookup_row(entry.fields)

    def _is_reached(self, ends: dict[Feed, int], place: FeedPlace) -> bool:
        """A feed that has lost its ring may never get as far as the place."""
        feed = self._engine.feeds.open.get(place.feed)
        return not feed or ends.get(feed, feed.stored) >= min(place.position, feed.produced)

    def _note_gap(self, feed: Feed) -> None:
        if run := self._runs.get(feed.key):
            gaps.mark(self._journal, run, "a part of its spool was missing or damaged")

    def _append(
        self, entries: list[JournalEntry], rows: list[EventRow], ends: dict[Feed, int]
    ) -> bool:
        first = [(e.kind, e.fields) for e in entries if e.kind not in (*_LATE, *_EVENTS)]
        late = [(e.kind, e.fields) for e in entries if e.kind in _LATE]
        self.signals.note(first, rows, [each for each in late if each[0] in _ENDS])
        self.traffic.name(rows, late)
        self.alerts.note(first, rows, late)
        positions = self._journal.positions(entries) | {f.name: end for f, end in ends.items()}
        positions |= {position_name(each["no"]): 0 for kind, each in late if kind == "run_end"}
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
        """Of the runs that have no spooler, as an earlier release started them."""
        for run in list(self._runs.values()):
            feed = self._engine.feeds.of(run.no)
            if feed and feed.ring and not feed.spool and feed.ring.fill < feed.ring.size // 4:
                brakes.release(self._engine.braked, run.no, run.cgroup)


def _is_spooled(feed: Feed) -> bool:
    """Whether its next events lie in the spool."""
    return feed.stored < (feed.ring.consumed if feed.ring else feed.produced)
