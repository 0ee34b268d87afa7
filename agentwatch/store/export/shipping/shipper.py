"""Moving a cursor along the log, one acknowledged request at a time.

A request that is refused for what it holds is halved until one record is left. The cursor passes
that record only once the receiver has shown that it takes others.
"""

import os
import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from agentwatch.core.errors import AgentwatchError
from agentwatch.store import database, rows
from agentwatch.store.export.shipping import cursor as cursors
from agentwatch.store.export.shipping.destination import BadRequest, Outage, ServerError, TooBig
from agentwatch.store.export.shipping.sink import Parcel, Sink
from agentwatch.store.progress import Progress, silent

_POLL_SECONDS = 0.5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0
_TRIES = 4  # in a row, unless following
_LONGEST_WAIT, _LONGEST_WAIT_FOLLOWING = 120.0, 3600.0  # that a `Retry-After` can ask for
# After this many refused records in a row, the fault is taken to be the receiver's.
_IN_A_ROW, _IN_A_ROW_IF_NEW, _IN_A_ROW_IF_DOUBTFUL = 1000, 20, 3
_LAST_IN_A_ROW = 20  # that are passed with nothing after them to try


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
        self._inode = os.stat(self._reader.path).st_ino
        stored = cursors.load(path)
        fresh = cursors.Cursor(sink.log.store, sink.connection.destination.name)
        self._cursor = stored if stored and stored.store == fresh.store else fresh
        self._refused: list[tuple[Parcel, AgentwatchError]] = []  # since the cursor, one a record
        self._most = sink.most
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
                self._wait_out(outage, failures, follow)
                continue
            if not follow:
                self._pass_the_last()
                return not self._stopped
            failures = 0
            self._pause(_POLL_SECONDS)
            if not self._is_at_path():
                raise database.StoreMoved
        return follow

    def _wait_out(self, outage: Outage, failures: int, follow: bool) -> None:
        asked = outage.retry_after or 0
        may_repeat = self._sink.repeats_after_errors or not isinstance(outage, ServerError)
        if not follow and (failures >= _TRIES or asked > _LONGEST_WAIT or not may_repeat):
            raise outage
        if failures == 1:
            self._warn(f"{outage}; trying again")
        # At random, so that the machines of a fleet do not all come back at once.
        pause = min(_FIRST_PAUSE * 2 ** min(failures - 1, 10), _LONGEST_PAUSE)
        self._pause(max(pause * random.uniform(1, 1.25), min(asked, _LONGEST_WAIT_FOLLOWING)))

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self._stopped and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_SECONDS))

    def _is_at_path(self) -> bool:
        try:
            return os.stat(self._reader.path).st_ino == self._inode
        except OSError:
            return False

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
        self._refused.clear()

    def _drain(self) -> None:
        cursor, head = self._cursor, self._reader.head()
        start = cursor.seq
        if start < head:
            database.flush(self._reader.path)  # a power cut must not take back what was sent
        if 0 < start < (pruned := rows.pruned_through(self._reader.db)):
            self._warn(f"records up to {pruned} were pruned before all of them were shipped")
        while cursor.seq < head and not self._stopped:
            if self._refused:
                last, _ = self._refused[-1]
                parcel = self._sink.pack(last.through, head, last.state, 1)
                if not parcel.records:
                    return
            else:
                until = cursor.sending or head
                parcel = self._sink.pack(cursor.seq, until, cursor.state, self._most)
            if not parcel.records or self._try(parcel):
                self._advance(parcel)
                self._progress("shipping", cursor.seq - start, head - start)

    def _try(self, parcel: Parcel) -> bool:
        """False if it was refused, and something else is to be sent next."""
        cursor = self._cursor
        # Noted first, so that after a crash the very same request is sent again.
        cursor.sending = parcel.through
        cursors.save(self._path, cursor)
        try:
            self._send(parcel)
        except (BadRequest, ServerError) as error:
            if isinstance(error, ServerError) and cursor.errors < self._sink.errors_before_doubt:
                cursor.errors += 1
                if not self._sink.repeats_after_errors:  # so it goes in halves
                    half = self._sink.pack(
                        parcel.first - 1, parcel.through, cursor.state, max(1, parcel.records // 2)
                    )
                    cursor.sending = half.through
                cursors.save(self._path, cursor)
                raise
            self._narrow(parcel, error)
            return False
        for earlier, refusal in self._refused:
            self._settle(earlier, refusal)
        if self._refused or self._most >= self._sink.most:
            cursor.errors = 0
        self._refused.clear()
        self._most = min(2 * self._most, self._sink.most)
        cursor.has_taken = True
        return True

    def _send(self, parcel: Parcel) -> None:
        try:
            refused, why = self._sink.send(parcel)
        except TooBig:
            if parcel.records > 1 or not (shorter := self._sink.abridged(parcel)):
                raise
            refused, why = self._sink.send(shorter)
            self._warn(f"record {parcel.first} was too large, and went with its long fields cut")
        if refused:
            said = f": {why}" if why else ""
            self._warn(
                f"{self._cursor.name} refused {refused} records up to {parcel.through}{said}"
            )
        self.shipped.sent += parcel.records - refused
        self.shipped.refused += refused

    def _narrow(self, parcel: Parcel, error: AgentwatchError) -> None:
        self._cursor.sending = None
        self._most = max(1, parcel.records // 2)
        if parcel.records > 1:
            if isinstance(error, TooBig):
                self._sink.largest = len(parcel.body) // 2
            return
        self._refused.append((parcel, error))
        most = _IN_A_ROW if self._cursor.has_taken else _IN_A_ROW_IF_NEW
        if len(self._refused) >= (_IN_A_ROW_IF_DOUBTFUL if isinstance(error, Outage) else most):
            raise _of_all(error)

    def _settle(self, parcel: Parcel, refusal: AgentwatchError) -> None:
        """A receiver that has just recovered from an error of its own may take it after all."""
        try:
            if isinstance(refusal, ServerError):
                return self._send(parcel)
        except (BadRequest, ServerError) as error:
            refusal = error
        self._pass(parcel, refusal)

    def _pass(self, parcel: Parcel, refusal: AgentwatchError) -> None:
        self._warn(f"record {parcel.first} is left out, and stays in the store: {refusal}")
        self.shipped.refused += 1

    def _pass_the_last(self) -> None:
        if not self._refused or self._stopped:
            return
        parcel, error = self._refused[-1]
        is_theirs = isinstance(error, Outage) or len(self._refused) > _LAST_IN_A_ROW
        if is_theirs or not self._cursor.has_taken:
            raise _of_all(error)
        for each in self._refused:
            self._pass(*each)
        self._advance(parcel)

    def _advance(self, parcel: Parcel) -> None:
        cursor = self._cursor
        cursor.seq, cursor.sending, cursor.state = parcel.through, None, parcel.state
        cursors.save(self._path, cursor)


def _of_all(error: AgentwatchError) -> AgentwatchError:
    if isinstance(error, Outage):
        return error
    return AgentwatchError(f"{error}, whatever it is sent; check the URL and the receiver")
