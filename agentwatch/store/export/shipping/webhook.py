"""Alerts, one JSON request each: breaches, alert rules, waits for approval and spikes of blocks."""

import heapq
import html
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from agentwatch.core.text import inert
from agentwatch.records import outcomes, quoting, summary, times
from agentwatch.records.values import Fields
from agentwatch.store.export.shipping.destination import Connection
from agentwatch.store.export.shipping.log import Log, LogEntry
from agentwatch.store.export.shipping.sink import Parcel, Receipt, Sink, cut, encode
from agentwatch.store.query import news
from agentwatch.store.query.selection import Selection, Where, paged

_BREACHES_LISTED = 100
_LONGEST_TEXT = 300  # of the part that tells of a spike or a wait
_WAITS_A_MINUTE = 10  # that are announced, of one run
_MINUTE = 60 * times.SECOND
_RUNS_CACHED = 256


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
        self._name_of = lru_cache(_RUNS_CACHED)(self._find_name)

    def pack(self, after: int, through: int, state: Fields, most: int) -> Parcel:
        state = {"blocks": [], "quiet_until": 0, "waits": [], **state}
        conditions = {
            "call_begins": news.unmuted_block("call_begins.no"),
            "approvals": news.unmuted_block("approvals.call") + " AND approver IS NULL",
            "alert_rows": news.ALERT_IS_NEWS,
            "wait_rows": "1",
        }
        sources: list[Iterator[_BreachSpan | LogEntry]] = [
            self._spans(after, through),
            *(self.log.of_table(table, after, through, on) for table, on in conditions.items()),
        ]
        for item in heapq.merge(*sources, key=lambda item: item.seq):
            if isinstance(item, _BreachSpan):
                alert = self._breaches(item)
            elif item.kind == "alert":
                alert = self._rule(item)
            elif item.kind == "wait":
                alert = self._wait(item, state)
            else:
                alert = self._block(item, state)
            if alert:
                alert = {"id": f"{self.log.store}:{item.seq}", **alert}
                return Parcel(item.seq, item.seq, 1, encode(alert).encode("ascii"), state)
        return Parcel(through, through, 0, b"", state)

    def send(self, parcel: Parcel) -> Receipt:
        self.connection.post(parcel.body, key=self.key(parcel))
        return Receipt()

    def shortened(self, body: bytes) -> bytes:
        return encode(cut(json.loads(body)) | {"abridged": True}).encode("ascii")

    def _spans(self, after: int, through: int) -> Iterator[_BreachSpan]:
        where = Where()
        where.add("breaches > 0")
        select = f"SELECT {', '.join(_BreachSpan._fields)} FROM spans"
        found = paged(self.log.reader.db, select, where, "seq", (after, through))
        return map(_BreachSpan._make, found)

    def _breaches(self, span: _BreachSpan) -> Fields | None:
        """Breaches that one call made together are one alert, if any of them is news."""
        ends = span.first_breach, span.last_breach
        first_new = news.first_new_breach(self.log.reader.db, span.run, span.call, *ends)
        if first_new is None:
            return None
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
        new = replace(selection, after=first_new - 1)
        leading = next(self.log.reader.selected_events(new), breaches[0])
        return self._alert(
            "breach",
            self.log.of_event(leading),
            f"breach by {summary.of_breaches(leading, span.breaches)}",
            incident=summary.incident_id(span.run, span.call),
            severity="high",
            count=span.breaches,
            breaches=[breach.to_json() for breach in breaches],
        )

    def _rule(self, entry: LogEntry) -> Fields:
        row = entry.to_json()
        what = summary.of_alert(entry.tool, row["alert"], row["summary"])
        return self._alert(
            "rule",
            entry,
            f"{row['severity']} alert on {what}",
            incident=row["incident"],
            severity=row["severity"],
            count=1,
            rule=row["alert"],
            evidence=row.get("evidence", []),
        )

    def _wait(self, entry: LogEntry, state: Fields) -> Fields | None:
        now, row = entry.nanoseconds, entry.to_json()
        recent = [each for each in state["waits"] if abs(now - each[0]) < _MINUTE]
        earlier = sum(run == entry.run for _, run in recent)
        if earlier >= _WAITS_A_MINUTE:
            return None
        state["waits"] = [*recent, [now, entry.run]]
        if "op" in row:
            asked = {name: row.get(name) for name in ("op", "path", "new_path", "program")}
            what = " ".join(filter(None, (row["op"], row.get("path"), row.get("new_path"))))
        else:
            asked = {"args": self.log.reader.find_call(entry.call_uid or "").args}
            what = quoting.arguments(asked["args"]) or "no arguments"
        who = quoting.name(entry.tool or "the orchestrator")
        text = (
            f"{who} waits for approval until {times.clock(row['deadline'])} UTC:"
            f" {quoting.clipped(what, _LONGEST_TEXT)}; `agentwatch approvals approve {row['id']}`"
        )
        if earlier + 1 == _WAITS_A_MINUTE:
            text += (
                f". After {outcomes.counted(earlier + 1, 'wait')} in a minute, more are not sent"
            )
        about = {"approval": row["id"], "deadline": row["deadline"], **asked}
        return self._alert("approval", entry, text, severity="medium", count=1, **about)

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
            "block_spike",
            entry,
            text[:_LONGEST_TEXT],
            incident=news.incident_of_call(self.log.reader.db, entry.call_uid),
            severity="medium",
            count=enough,
            window_seconds=seconds,
        )

    def _find_name(self, run: str | None) -> str | None:
        return self.log.reader.find_run(run).name if run else None

    def _alert(
        self, kind: str, entry: LogEntry, text: str, incident: str | None = None, **more: object
    ) -> Fields:
        name = self._name_of(entry.run)
        places = entry.run and f"run {quoting.name(name or entry.run)}", incident
        if where := ", ".join(filter(None, places)):
            text += f" [{where}]"
        # Chat services show `text`, and take <...> in it for a link or a mention.
        text = html.escape(inert(f"agentwatch on {entry.machine}: {text}"), quote=False)
        return {
            "alert": kind,
            "text": text,
            "time": entry.time,
            "store": entry.store,
            "machine": entry.machine,
            "run": entry.run,
            "run_name": name,
            "incident": incident,
            "call": entry.call,
            "call_uid": entry.call_uid,
            "tool": entry.tool,
            **entry.party,
            **more,
        }
