"""Stores the recorder's batches, masked, in the file that is at the store's path.

SQLite would go on writing to a file that was deleted. That file is still whole, so it is copied
back. A damaged one is set aside, and what is unfinished goes on in a new store, with a gap.
"""

import contextlib
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.daemon.recording.storing import files, masking, unmasked
from agentwatch.daemon.recording.storing.unfinished import OpenRecords
from agentwatch.daemon.state.live import LiveRun
from agentwatch.records import times
from agentwatch.store import health
from agentwatch.store.chain import Head
from agentwatch.store.health import StoreFault
from agentwatch.store.write.event_row import EventRow
from agentwatch.store.write.writer import Records, Writer

_log = logging.getLogger(__name__)

_FAILURES = (sqlite3.Error, AgentwatchError, OSError)
_SLOW = 3.0  # seconds for one batch
_SHOWN_FOR = 600.0  # seconds after a fault was mended, so that a slow scrape still sees it
_NUMBERED = {"run_start": "no", "run_end": "no"}


class Scribe:
    """It takes the writer over. `append` is for the recorder's thread, the rest for any."""

    def __init__(self, layout: Layout, writer: Writer, runs: dict[int, LiveRun]) -> None:
        self._layout, self._path, self._writer, self._runs = layout, layout.store, writer, runs
        self._lock = threading.Lock()
        self._open = OpenRecords(writer)
        self._unmasked: dict[int, str] = {}
        self._files: files.StoreFiles | None = files.StoreFiles(self._path)
        self._unmended: StoreFault | None = None
        self._aside: str | None = None
        self._is_fresh = self._is_closed = False
        self._failure: StoreFault | None = None
        self._mended: tuple[StoreFault, float] | None = None
        self._busy_since: float | None = None
        writer.set_patience(health.LOCK_PATIENCE)

    @property
    def head(self) -> Head:
        return self._writer.head

    def append(
        self,
        records: Records,
        events: Sequence[EventRow],
        positions: Mapping[str, int],
        late: Records = (),
    ) -> None:
        """As the writer's. After an error, the same is to be given again."""
        runs = dict(self._runs)
        if any(run.clock_shift for run in runs.values()):
            events = [_shifted(row, runs.get(row.actor.run)) for row in events]
        events = masking.events(events, {no: r.policy.compiled.redact for no, r in runs.items()})
        with self._lock:
            self._busy_since = time.monotonic()
            try:
                self._mend()
                for no in self._open.let_go(runs):
                    self._drop_unmasked(no)
                owners = {f["no"]: f["run"] for kind, f in records if kind == "call_begin"}
                first, last = (self._masked(each, runs, owners) for each in (records, late))
                self._write(first, events, positions, last)
                self._failure = None
            except _FAILURES as error:
                self._note_failure(error)
                raise AgentwatchError(str(self._failure and self._failure.text)) from None
            finally:
                self._busy_since = None
            self._open.note([*first, *last])
            for kind, fields in last:
                if kind == "call_end" and not self._is_anyones(fields["no"], runs):
                    self._drop_unmasked(fields["no"])

    def _is_anyones(self, no: int, runs: Mapping[int, LiveRun]) -> bool:
        """Then a process that outlives the call still has its session and user."""
        run = runs.get(self._open.run_of(no) or 0)
        return bool(run and (call := run.calls.get(no)) and any(call.party))

    def _drop_unmasked(self, no: int) -> None:
        if path := self._unmasked.pop(no, None):
            with contextlib.suppress(OSError):
                os.unlink(path)

    def tend(self) -> None:
        """For a daemon that has nothing to store."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            if self._is_closed:
                return
            if self._look():
                self._mend()
                self._failure = None
        except _FAILURES as error:
            self._note_failure(error)
        finally:
            self._lock.release()

    def fault(self) -> StoreFault | None:
        """What is wrong now, or was a short while ago and has cost the store its file."""
        found = health.of_disk(self._path) or self._failure
        if not found and self._lock.acquire(timeout=2 * health.LOCK_PATIENCE):
            try:
                found = self._failure or self._unmended or self._look()
                if not found:
                    self._writer.try_lock()
            except _FAILURES as error:
                found = self._fault_of(error)
            finally:
                self._lock.release()
        found = found or self._failure or self._unmended
        since = self._busy_since
        if not found and since and (took := time.monotonic() - since) > _SLOW:
            found = StoreFault("slow", f"a write to {self._path} has taken {took:.0f} s so far")
        if not found and self._mended and time.monotonic() - self._mended[1] < _SHOWN_FOR:
            found = self._mended[0]
        return found

    def close(self) -> None:
        with self._lock, contextlib.suppress(*_FAILURES):  # the store is full or locked
            self._is_closed = True
            self._mend()
            self._writer.close()

    def _write(
        self,
        first: Records,
        events: Sequence[EventRow],
        positions: Mapping[str, int],
        last: Records,
    ) -> None:
        assert self._files
        try:
            self._writer.append(first, events, positions, last)
        finally:
            self._files.note_own_write()

    def _masked(
        self, records: Records, runs: Mapping[int, LiveRun], owners: Mapping[int, int | None]
    ) -> Records:
        found = []
        for kind, fields in records:
            run = runs.get(self._run_of(kind, fields, owners) or 0)
            masked = masking.record(
                kind, fields, run.policy.compiled.redact if run else masking.DEFAULT
            )
            if (
                run
                and kind == "call_begin"
                and masked is not fields
                and (path := unmasked.keep(self._layout, run.id, fields, masked))
            ):
                self._unmasked[fields["no"]] = path
            found.append((kind, masked))
        return found

    def _run_of(
        self, kind: str, fields: Mapping[str, Any], owners: Mapping[int, int | None]
    ) -> int | None:
        if kind in ("call_end", "approval"):
            call = fields["no" if kind == "call_end" else "call"]
            return owners.get(call) or self._open.run_of(call)
        return fields.get(_NUMBERED.get(kind, "run"))

    def _look(self) -> StoreFault | None:
        if self._files and not self._unmended:
            self._unmended = self._files.fault(self._writer.head)
        return self._unmended

    def _fault_of(self, error: Exception) -> StoreFault:
        fault = health.of_error(self._path, error)
        if fault.kind == "corrupt" and not self._unmended:
            self._unmended = fault
        return fault

    def _note_failure(self, error: Exception) -> None:
        earlier, fault = self._unmended, self._fault_of(error)
        self._failure = earlier._replace(text=f"{earlier.text}; {fault.text}") if earlier else fault

    def _mend(self) -> None:
        """Each step can fail, as on a full disk, and is then taken again."""
        if not (fault := self._look()):
            return
        for folder in self._layout.root, self._layout.live:  # they may have gone with the store
            os.makedirs(folder, 0o700, exist_ok=True)
        self._writer.signer.put_back(self._layout)
        if self._files:
            self._clear_the_way(fault, self._files)
        writer = Writer(self._layout)
        try:
            if self._is_fresh:
                writer.go_on_from(
                    self._writer, self._open.again(f"the store was lost: {fault.text}")
                )
            watched = files.StoreFiles(self._path)
        except BaseException:
            writer.abandon()
            raise
        writer.set_patience(health.LOCK_PATIENCE)
        self._writer, self._files, self._unmended = writer, watched, None
        text = f"{fault.text} (noticed at {times.show(time.time_ns())}); " + (
            "the record goes on in a new store" if self._is_fresh else "it was put back whole"
        )
        text += f", and what lay there is now {self._aside}" if self._aside else ""
        _log.error("%s", text)
        self._mended = fault._replace(text=text), time.monotonic()

    def _clear_the_way(self, fault: StoreFault, watched: files.StoreFiles) -> None:
        copy, is_ours = self._path + ".restoring", watched.is_at_path()
        self._is_fresh = fault.kind == "corrupt"
        if not self._is_fresh:
            try:
                self._writer.copy_to(copy)
            except _FAILURES:  # such as a store that was deleted to make room
                self._is_fresh = True
        if is_ours and not self._is_fresh:  # only its log was gone
            os.unlink(self._path)
        # Before the connection closes, which would write its log into a damaged file.
        why = "damaged" if is_ours else "replacement"
        self._aside = files.set_aside(self._path, why, with_log=is_ours and self._is_fresh)
        if self._is_fresh:
            with contextlib.suppress(OSError):
                os.unlink(copy)
        else:
            os.rename(copy, self._path)
        self._writer.abandon()
        self._files = None
        watched.close()


def _shifted(row: EventRow, run: LiveRun | None) -> EventRow:
    """An event's time counts from the boot at which it happened."""
    return row._replace(time=row.time + run.clock_shift) if run and run.clock_shift else row
