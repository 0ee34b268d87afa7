"""Prometheus metrics, counted from the store. Each scrape reads only what is new."""

import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.records import times
from agentwatch.records.incident import SEVERITIES
from agentwatch.store import database, health
from agentwatch.store.health import StoreFault
from agentwatch.store.query.reader import Reader

_DAEMON_PATIENCE = 3  # seconds
_DECISIONS = ("allow", "block", "constrain", "log")
_NEW = "seq > ?1 AND seq <= ?2"
_WAITS = "coalesce(json_extract(more, '$.pending'), 0)"
# Labels are never an agent's words, so it cannot multiply the series.
_COUNTERS = {
    "runs": ("Runs started.", f"SELECT count(*) FROM run_starts WHERE {_NEW}"),
    "events": ("Events stored.", f"SELECT total(events) FROM spans WHERE {_NEW}"),
    "breaches": ("Events that were breaches.", f"SELECT total(breaches) FROM spans WHERE {_NEW}"),
    "incidents": (
        "Incidents opened.",
        f"SELECT (SELECT count(*) FROM incident_rows WHERE {_NEW}) + count(*)"
        f" FROM alert_rows WHERE {_NEW}",
    ),
    "lost_events": ("Events lost by ended runs.", f"SELECT total(lost) FROM run_ends WHERE {_NEW}"),
}
_CALLS = (
    f"SELECT decision, count(*) FROM (SELECT decision FROM approvals WHERE {_NEW} UNION ALL"
    f" SELECT decision FROM call_begins WHERE {_NEW} AND NOT {_WAITS} AND fulfils IS NULL)"
    " GROUP BY decision"
)
_GAUGES = {
    "open_runs": (
        "Runs that have not ended.",
        "SELECT count(*) FROM run_starts WHERE no NOT IN (SELECT no FROM run_ends)",
    ),
    "lost_unknown_runs": (
        "Runs that may have lost events, uncounted.",
        "SELECT count(*) FROM (SELECT run FROM gap_rows"
        " UNION SELECT no FROM run_ends WHERE lost IS NULL)",
    ),
    "store_bytes": (
        "The size of the store.",
        "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
    ),
    "last_write_timestamp_seconds": (
        "When the store was last written.",
        f"SELECT total(time) / {times.SECOND} FROM head",
    ),
}


class StoreCollector(Collector):
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._lock = threading.Lock()
        self._store, self._seq = "", 0
        self._totals: Counter[str] = Counter()

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            try:
                gauges, unread = self._read(), None
            except AgentwatchError as error:
                gauges, unread = {}, health.of_error(self._layout.store, error)
            totals = self._totals.copy()
        for name, (purpose, _) in _COUNTERS.items():
            yield CounterMetricFamily(f"agentwatch_{name}", purpose, totals[name])
        calls = CounterMetricFamily("agentwatch_calls", "Calls decided.", labels=["decision"])
        for decision in _DECISIONS:
            calls.add_metric([decision], totals[f"calls {decision}"])
        yield calls
        for name, (purpose, _) in _GAUGES.items():
            yield GaugeMetricFamily(f"agentwatch_{name}", purpose, gauges.get(name, 0))
        unhandled = GaugeMetricFamily(
            "agentwatch_open_incidents", "Open incidents, without repeats.", labels=["severity"]
        )
        for severity in SEVERITIES:
            unhandled.add_metric([severity], gauges.get(f"open {severity}", 0))
        yield unhandled
        status = self._daemon_status()
        yield from _of_daemon(status)
        yield from self._of_faults(status, unread)

    def _of_faults(self, status: wire.Message, unread: StoreFault | None) -> Iterator[Metric]:
        if "store_fault" in status:
            kind = status["store_fault"] or (unread and unread.kind)
        else:
            fault = health.examine(self._layout.store) or unread
            kind = fault and fault.kind
        yield GaugeMetricFamily("agentwatch_store_error", "The store has a fault.", bool(kind))
        faults = GaugeMetricFamily("agentwatch_store_fault", "Which one it has.", labels=["kind"])
        for each in health.KINDS:
            faults.add_metric([each], each == kind)
        yield faults

    def _read(self) -> dict[str, float]:
        try:
            database.open_to_read(self._layout.store, patience=health.LOCK_PATIENCE).close()
            with (
                database.explained(self._layout.store),
                Reader(self._layout) as reader,
                database.transaction(reader.db, "DEFERRED"),
            ):
                if reader.store_id() != self._store:
                    self._store, self._seq = reader.store_id(), 0
                self._count(reader.db, (self._seq, reader.head()))
                found = {n: reader.db.execute(sql).fetchone()[0] for n, (_, sql) in _GAUGES.items()}
                return found | {f"open {level}": n for level, n in reader.count_open().items()}
        except database.NoStore:
            return {}

    def _count(self, db: sqlite3.Connection, new: tuple[int, int]) -> None:
        found = {name: db.execute(sql, new).fetchone()[0] for name, (_, sql) in _COUNTERS.items()}
        found.update((f"calls {decision}", count) for decision, count in db.execute(_CALLS, new))
        self._totals.update(found)
        self._seq = new[1]

    def _daemon_status(self) -> wire.Message:
        try:
            with wire.connect(self._layout.operator_socket) as sock:
                sock.settimeout(_DAEMON_PATIENCE)
                return wire.ask(sock, {"op": "status"})
        except (AgentwatchError, OSError):
            return {}


def _of_daemon(status: wire.Message) -> Iterator[Metric]:
    """`status` is empty where no daemon answers, and then nothing can wait."""
    since = status.get("waiting_since")
    waited = (time.time_ns() - times.parse(since)) / times.SECOND if since else 0
    for name, purpose, value in (
        ("daemon_up", "A daemon answers.", bool(status)),
        ("unstored_bytes", "Events that wait for the store.", status.get("ring_bytes", 0)),
        ("paused_runs", "Runs that wait for the store.", len(status.get("paused", ()))),
        ("prune_error", "The store is not kept to its limits.", bool(status.get("prune_error"))),
        ("waiting_approvals", "What waits for a person.", status.get("waiting_approvals", 0)),
        ("longest_wait_seconds", "For how long the first of those has waited.", waited),
    ):
        yield GaugeMetricFamily(f"agentwatch_{name}", purpose, value)
