"""Alerts, one JSON request each: for a call's breaches, and for a spike of blocked calls."""

import heapq
import html
from collections.abc import Iterator
from typing import NamedTuple

from agentwatch.core.text import inert
from agentwatch.records import summary, times
from agentwatch.records.values import Fields
from agentwatch.store.export.shipping.destination import Connection
from agentwatch.store.export.shipping.log import Log, nanoseconds
from agentwatch.store.export.shipping.sink import Parcel, Sink, encode
from agentwatch.store.query.selection import Selection, Where, paged

_BREACHES_LISTED = 100


class Spike(NamedTuple):
    """This many blocks within this many nanoseconds."""

    blocks: int = 10
    window: int = 60 * times.SECOND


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
        for item in heapq.merge(self._spans(after, through), *blocks, key=lambda x: x["seq"]):
            alert = self._breaches(item) if "bounds" in item else self._block(item, state)
            if alert:
                alert = {"id": f"{self.log.store}:{item['seq']}", **alert}
                return Parcel(item["seq"], 1, encode(alert).encode("ascii"), state)
        return Parcel(through, 0, b"", state)

    def send(self, parcel: Parcel) -> int:
        self.connection.post(parcel.body, key=self.key(parcel))
        return 0

    def _spans(self, after: int, through: int) -> Iterator[Fields]:
        where = Where()
        where.add("breaches > 0")
        select = "SELECT seq, run, call, breaches, first_breach, last_breach FROM spans"
        for seq, run, call, count, first, last in paged(
            self.log.reader.db, select, where, "seq", (after, through)
        ):
            yield {"seq": seq, "run": run, "call": call, "count": count, "bounds": (first, last)}

    def _breaches(self, span: Fields) -> Fields | None:
        """Breaches that one call made together are one alert."""
        first, last = span["bounds"]
        selection = Selection(
            run=span["run"], calls=(span["call"],), breaches=True, after=first - 1, through=last
        )
        breaches = list(self.log.reader.selected_events(selection))[:_BREACHES_LISTED]
        if not breaches:
            return None  # pruned meanwhile
        leading = breaches[0]
        call = {"tool": leading["tool"], "decision": None} if span["call"] else None
        text = summary.incident(call, leading, span["count"])
        return self._alert(
            "breach",
            self.log.entry("event", leading),
            f"breach by {text}",
            incident=summary.incident_id(span["run"], span["call"]),
            count=span["count"],
            breaches=breaches,
        )

    def _block(self, entry: Fields, state: Fields) -> Fields | None:
        """Goes by the records' own times, so a backlog gives the same alerts as following."""
        if entry.get("pending"):
            return None
        now, (enough, window) = nanoseconds(entry), self._spike
        recent = [time for time in state["blocks"] if abs(now - time) <= window]
        state["blocks"] = recent = [*recent, now][-enough:]
        if len(recent) < enough or state["quiet_until"] - window <= now < state["quiet_until"]:
            return None
        state["quiet_until"] = now + window
        seconds = window / times.SECOND
        text = f"{enough} calls blocked within {seconds:g} s, the last to {entry['tool']}"
        return self._alert("block_spike", entry, text[:300], count=enough, window_seconds=seconds)

    def _alert(self, kind: str, entry: Fields, text: str, **more: object) -> Fields:
        shared = ("time", "store", "machine", "run", "call", "call_uid", "tool")
        # Chat services show `text`, and take <...> in it for a link or a mention.
        text = html.escape(inert(f"agentwatch on {entry['machine']}: {text}"), quote=False)
        return {"alert": kind, "text": text, **{name: entry[name] for name in shared}, **more}
