"""Brings the kernel's counts of bytes into the record.

Each reading has a flow's totals, so it does no harm if a new daemon records one again.
"""

import hashlib
import logging
import socket
import threading
import time
from collections.abc import Sequence
from typing import Any

from agentwatch.analysis.alerts.remembering import Newest
from agentwatch.core.errors import AgentwatchError
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi
from agentwatch.kernel.engine import Engine
from agentwatch.kernel.traffic import FlowCounts, FlowKey
from agentwatch.records.times import SECOND
from agentwatch.store.write.event_row import EventRow

_log = logging.getLogger(__name__)

KIND = "flow"
BY_PROXY = 1 << 56  # in the id of a flow that the egress proxy has counted, and named

_EVERY = SECOND
_RAREST = 15 * SECOND  # for a flow that has gone on for a minute
_IDLE = 10 * SECOND  # after this the kernel need not keep a flow
_CROWDED = 8192  # flows; beyond that, one idle second is enough
_CONNECTIONS = 8192  # whose names are remembered


class TrafficReader:
    """Thread-safe, but `name` is for the recorder's thread."""

    def __init__(self, engine: Engine, journal: Journal, runs: dict[int, LiveRun]) -> None:
        self._engine, self._journal, self._runs = engine, journal, runs
        self._lock = threading.Lock()
        self._recorded: dict[FlowKey, tuple[FlowCounts, int]] = {}  # and when
        self._due = 0
        self._named = Newest[tuple[object, ...], tuple[str | None, int]](_CONNECTIONS)

    def tick(self) -> None:
        if _now() >= self._due:
            self.collect(everything=False)

    def collect(self, run: int | None = None, *, everything: bool = True) -> None:
        """Journals what has changed: `everything`, or what is due. A `run` must have ended."""
        if not (table := self._engine.flows):
            return
        with self._lock:
            now, found = _now(), table.read()
            self._due = self._due if run else now + _EVERY
            idle = _IDLE if len(found) < _CROWDED else _EVERY
            try:
                for key, counts in found.items():
                    if run not in (None, key.run):
                        continue
                    is_over = run or key.run not in self._runs or now - counts.last > idle
                    if everything or is_over or self._is_due(key, counts, now):
                        self._record(key, counts, now)
                    if is_over:
                        self._record(key, table.take(key) or counts, now)
                        del self._recorded[key]
            except AgentwatchError as error:  # the kernel keeps the counts meanwhile
                _log.debug("cannot record the counts of bytes yet: %s", error)

    def name(self, rows: Sequence[EventRow], late: Sequence[tuple[str, dict[str, Any]]]) -> None:
        """Gives a batch's flows the host that their connection has on record."""
        for row in [row for row in rows if row[4] and "address" in row[4] and "url" not in row[4]]:
            extra, actor = row.extra or {}, row.actor
            place = actor.run, extra["address"], extra["port"]
            for key in (place, (*place, actor.pid), (*place, actor.pid, actor.call)):
                self._named.put(key, (extra.get("host"), actor.call))
        for kind, fields in late:
            if kind != KIND:
                continue
            run, named = self._runs.get(fields["run"]), self._named
            if isinstance(program := fields["program"], int):
                fields["program"] = run.programs.get(program) if run else None
            if fields["inbound"] or fields["flow"] & BY_PROXY:
                continue
            place = fields["run"], fields["address"], fields["port"]
            of_process = named.get((*place, fields["pid"]))
            own = named.get((*place, fields["pid"], fields["call"]))
            if found := own or of_process or named.get(place):
                fields["host"] = found[0]
            if of_process and not own and not fields["call"] and run and run.agent:
                fields["call"] = of_process[1]  # the connection was given to an inferred call

    def _is_due(self, key: FlowKey, counts: FlowCounts, now: int) -> bool:
        """The longer a flow lasts, the fewer readings it gets."""
        if key not in self._recorded:
            return True
        run, (_, when) = self._runs.get(key.run), self._recorded[key]
        has_ended = bool(key.call) and not (run and key.call in run.calls)
        return has_ended or now - when >= min((now - counts.first) // 4, _RAREST)

    def _record(self, key: FlowKey, counts: FlowCounts, now: int) -> None:
        if key in self._recorded and self._recorded[key][0] == counts:
            return
        run, address, offset = self._runs.get(key.run), abi.unpack_address(key.address), _offset()
        names = run.names if run and not key.inbound else None
        identity = hashlib.blake2b(repr((key, counts.first)).encode(), digest_size=7)
        fields = {
            "run": key.run,
            "call": 0 if key.call == abi.NO_SUCH_CALL else key.call,
            "flow": int.from_bytes(identity.digest(), "big"),
            "pid": key.pid,
            "program": counts.program,
            "protocol": "tcp" if key.protocol == socket.IPPROTO_TCP else "udp",
            "inbound": key.inbound,
            "host": next(reversed(names.asked(address)), None) if names else None,
            "address": address,
            "port": key.port,
            "connections": counts.connections,
            "reused": counts.reused,
            "bytes_sent": counts.sent,
            "bytes_received": counts.received,
            "first": counts.first + offset,
            "time": counts.last + offset,
            "last_sent": counts.last_sent + offset if counts.last_sent else None,
        }
        # It follows the run's events so far, so an alert has seen each read that came before.
        self._journal.add(KIND, fields, must=True, after=self._engine.feeds.place(key.run))
        self._recorded[key] = counts, now


def _now() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def _offset() -> int:
    """From boot time to the epoch. A pause between the two clocks would make it too small."""
    return max(time.time_ns() - _now() for _ in range(2))
