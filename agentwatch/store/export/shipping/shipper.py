"""Moving a cursor along the log, one acknowledged request at a time."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from agentwatch.core.errors import AgentwatchError
from agentwatch.store import database, rows
from agentwatch.store.export.shipping import cursor as cursors
from agentwatch.store.export.shipping.destination import Outage
from agentwatch.store.export.shipping.sink import Sink
from agentwatch.store.progress import Progress, silent

_POLL_SECONDS = 0.5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0
_TRIES = 4  # in a row, unless following


@dataclass
class Shipped:
    sent: int = 0
    refused: int = 0


class Shipper:
    def __init__(
        self, sink: Sink, path: str, warn: Callable[[str], None], progress: Progress = silent
    ) -> None:
        self._sink, self._path, self._warn, self._progress = sink, path, warn, progress
        self._reader = sink.log.reader
        stored = cursors.load(path)
        fresh = cursors.Cursor(sink.log.store, sink.connection.destination.name)
        self._cursor = stored if stored and stored.store == fresh.store else fresh
        self.shipped = Shipped()
        self._stopped = False

    def stop(self) -> None:
        """End after the request under way. A signal handler may call this."""
        self._stopped = True

    def run(self, *, follow: bool = False) -> bool:
        """False if it was stopped early. Unless following, a lasting Outage is raised."""
        failures, resumed = 0, False
        while not self._stopped:
            sent = self.shipped.sent
            try:
                if not resumed:
                    self._resume()
                    resumed = True
                self._drain()
            except Outage as outage:
                failures, resumed = 1 if self.shipped.sent > sent else failures + 1, False
                if failures >= _TRIES and not follow:
                    raise
                if failures == 1:
                    self._warn(f"{outage}; trying again")
                self._pause(min(_FIRST_PAUSE * 2 ** min(failures - 1, 10), _LONGEST_PAUSE))
                continue
            if not follow:
                return not self._stopped
            failures = 0
            self._pause(_POLL_SECONDS)
        return follow

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self._stopped and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_SECONDS))

    def _resume(self) -> None:
        cursor = self._cursor
        seq = self._sink.resume(cursor)
        if max(seq, cursor.sending or 0) > self._reader.head():
            raise AgentwatchError(
                f"{cursor.name} has been sent more than the store holds, so the store was rolled"
                f" back; see `agentwatch verify --checkpoint`, or remove {self._path} to start over"
            )
        if seq != cursor.seq:
            cursor.seq, cursor.sending = seq, None

    def _drain(self) -> None:
        cursor, head = self._cursor, self._reader.head()
        start = cursor.seq
        if start < head:
            database.flush(self._reader.path)  # a power cut must not take back what was sent
        if 0 < start < (pruned := rows.pruned_through(self._reader.db)):
            self._warn(f"records up to {pruned} were pruned before all of them were shipped")
        while cursor.seq < head and not self._stopped:
            parcel = self._sink.pack(cursor.seq, cursor.sending or head, cursor.state)
            if parcel.records:
                # Noted first, so that after a crash the very same request is sent again.
                cursor.sending = parcel.through
                cursors.save(self._path, cursor)
                if refused := self._sink.send(parcel):
                    self._warn(f"{cursor.name} refused {refused} records up to {parcel.through}")
                self.shipped.sent += parcel.records - refused
                self.shipped.refused += refused
            cursor.seq, cursor.sending, cursor.state = parcel.through, None, parcel.state
            cursors.save(self._path, cursor)
            self._progress("shipping", cursor.seq - start, head - start)
