"""Alerts, one JSON request each: for a call's breaches, and for a spike of blocked calls."""

import heapq
import html
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from agentwatch.core.text import inert
from agentwatch.records import summary, times
from agentwatch.records.values import Fields
from agentwatch.store.export.shipping.destination import Connection
from agentwatch.store.export.shipping.log import Log, LogEntry
from agentwatch.store.export.shipping.sink import Parcel, Sink, encode
from agentwatch.store.query.selection import Selection, Where, paged

_BREACHES_LISTED = 100
_LONGEST_SPIKE_TEXT = 300


class Spike(NamedTuple):
    """This many blocks within this many nanoseconds."""

    blocks: int = 10
    window: int = 60 * times.SECOND


class _BreachSpan(NamedTuple):
    """The breaches of one call in one batch, as a row of `spans` has them."""

    seq: int
    run: int
    call: int
    breaches: int
    first_breach: int
    last_breach: int


class Webhook(Sink):
    def __init__(self, connection: Connection, log: Log, spike: Spike) -> None:
        super().__init__(connection, log)
        self._spike = spike

    def pack(self, after: int, through: int, state: Fields) -> Parcel:
        state = {"blocks": [], "quiet_until": 0, **state}
        blocks = [
            self.log.of_table(table, after, through, "decision = 'block'")
            for table in ("call_begins", "approvals")
        ]
        sources: list[Iterator[_BreachSpan | LogEntry]] = [self._spans(after, through), *blocks]
        for item in heapq.merge(*sources, key=lambda item: item.seq):
            if isinstance(item, _BreachSpan):
                alert = self._breaches(item)
            else:
                alert = self._block(item, state)
            if alert:
                alert = {"id": f"{self.log.store}:{item.seq}", **alert}
                return Parcel(item.seq, 1, encode(alert).encode("ascii"), state)
        return Parcel(through, 0, b"", state)

    def send(self, parcel: Parcel) -> int:
        self.connection.post(parcel.body, key=self.key(parcel))
        return 0

    def _spans(self, after: int, through: int) -> Iterator[_BreachSpan]:
        where = Where()
        where.add("breaches > 0")
        select = f"SELECT {', '.join(_BreachSpan._fields)} FROM spans"
        found = paged(self.log.reader.db, select, where, "seq", (after, through))
        return map(_BreachSpan._make, found)

    def _breaches(self, span: _BreachSpan) -> Fields | None:
        """Breaches that one call made together are one alert."""
        selection = Selection(
            run=span.run,
            calls=(span.call,),
            breaches=True,
            after=span.first_breach - 1,
            through=span.last_breach,
        )
        breaches = list(islice(self.log.reader.selected_events(selection), _BREACHES_LISTED))
        if not breaches:
            return None  # pruned meanwhile
        leading = breaches[0]
        return self._alert(
            "breach",
            self.log.of_event(leading),
            f"breach by {summary.of_breaches(leading, span.breaches)}",
            incident=summary.incident_id(span.run, span.call),
            count=span.breaches,
            breaches=[breach.to_json() for breach in breaches],
        )

    def _block(self, entry: LogEntry, state: Fields) -> Fields | None:
        """Goes by the records' own times, so a backlog gives the same alerts as following."""
        if entry.pending:
            return None
        now, (enough, window) = entry.nanoseconds, self._spike
        recent = [time for time in state["blocks"] if abs(now - time) <= window]
        state["blocks"] = recent = [*recent, now][-enough:]
        if len(recent) < enough or state["quiet_until"] - window <= now < state["quiet_until"]:
            return None
        state["quiet_until"] = now + window
        seconds = window / times.SECOND
        text = f"{enough} calls blocked within {seconds:g} s, the last to {entry.tool}"
        return self._alert(
            "block_spike", entry, text[:_LONGEST_SPIKE_TEXT], count=enough, window_seconds=seconds
        )

    def _alert(self, kind: str, entry: LogEntry, text: str, **more: object) -> Fields:
        # Chat services show `text`, and take <...> in it for a link or a mention.
        text = html.escape(inert(f"agentwatch on {entry.machine}: {text}"), quote=False)
        return {
            "alert": kind,
            "text": text,
            "time": entry.time,
            "store": entry.store,
            "machine": entry.machine,
            "run": entry.run,
            "call": entry.call,
            "call_uid": entry.call_uid,
            "tool": entry.tool,
            **more,
        }
