"""OpenTelemetry traces, over HTTP in OTLP's JSON encoding. A span is sent when it has ended."""

import heapq
import json
from collections.abc import Iterator

from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.values import Fields
from agentwatch.store.export import otlp_json, traces
from agentwatch.store.export.shipping.log import LogEntry
from agentwatch.store.export.shipping.otlp import Otlp
from agentwatch.store.export.shipping.sink import Parcel, cut, encode


class OtlpTraces(Otlp):
    """Its records are the entries that end a span. Its state is the programs that still run."""

    most = traces.SPANS_AT_ONCE
    refused_field = "rejectedSpans"

    def pack(self, after: int, through: int, state: Fields, most: int) -> Parcel:
        log, tracer = self.log, traces.Tracer(self.log.reader)
        tracer.running = dict(state.get("running", {}))
        ends = (log.of_table(table, after, through) for table in ("call_ends", "run_ends"))
        events: Iterator[Event | LogEntry] = log.reader.events(after=after, through=through)
        lines: list[str] = []
        first, count, size = through, 0, 0
        for entry in heapq.merge(events, *ends, key=lambda entry: entry.seq):
            spans = tracer.spans(entry) if isinstance(entry, Event) else self._ended(tracer, entry)
            if not spans:
                continue
            lines += (added := [*map(traces.encode, spans)])
            first, count, size = min(first, entry.seq), count + 1, size + sum(map(len, added))
            if count == most or size > self.largest:
                through = entry.seq
                break
        body = traces.request(log.store, lines).encode("ascii")
        return Parcel(first, through, count, body, {"running": tracer.running})

    def _ended(self, tracer: traces.Tracer, entry: LogEntry) -> list[Fields]:
        reader = self.log.reader
        if entry.call_uid:
            calls = list(reader.calls(call=entry.call_uid))
            return [
                span for call in calls if _is_ended_by(call, entry) for span in tracer.spans(call)
            ]
        if entry.kind != "run_end" or not entry.run:
            return []
        return [*tracer.leftovers(entry.run, entry.time), *tracer.spans(reader.find_run(entry.run))]

    def shortened(self, body: bytes) -> bytes:
        request = json.loads(body)
        for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]:
            mark = otlp_json.attributes({"agentwatch.abridged": True})
            span["attributes"] = [*map(cut, span["attributes"]), *mark]
        return encode(request).encode("ascii")


def _is_ended_by(call: Call, end: LogEntry) -> bool:
    """A gateway's call that ends with no outcome goes on as the call that carries it out."""
    is_handed_on = call.origin == "gateway" and not end.to_json().get("outcome")
    return call.uid == end.call_uid and not is_handed_on
