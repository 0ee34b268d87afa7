"""OpenTelemetry logs, over HTTP in OTLP's JSON encoding."""

import json

from agentwatch.core.text import inert
from agentwatch.records import outcomes
from agentwatch.records.event import Event
from agentwatch.records.values import Fields
from agentwatch.store.export import otlp_json
from agentwatch.store.export.shipping.log import LogEntry
from agentwatch.store.export.shipping.sink import Parcel, Receipt, Sink, cut, encode

_INFO, _WARN, _ERROR = (9, "INFO"), (13, "WARN"), (17, "ERROR")


class Otlp(Sink):
    most = 500
    repeats_after_errors = False
    errors_before_doubt = 1
    refused_field = "rejectedLogRecords"

    def pack(self, after: int, through: int, state: Fields, most: int) -> Parcel:
        first, through, lines = self.gather(after, through, most, _log_record)
        body = otlp_json.request(self.log.store, "Logs", "logRecords", lines)
        return Parcel(first, through, len(lines), body.encode("ascii"), state)

    def send(self, parcel: Parcel) -> Receipt:
        reply = self.connection.post(parcel.body, key=self.key(parcel))
        # The protocol forbids sending a partly accepted request again.
        try:
            partial = json.loads(reply)["partialSuccess"]
            refused = max(0, min(int(partial[self.refused_field]), parcel.records))
            return Receipt(refused, str(partial.get("errorMessage", ""))[:300])
        except (ValueError, KeyError, TypeError, OverflowError):
            return Receipt()

    def shortened(self, body: bytes) -> bytes:
        request = json.loads(body)
        (record,) = request["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
        record["body"] = cut(record["body"])
        mark = otlp_json.attributes({"agentwatch.abridged": True})
        record["attributes"] = [*map(cut, record["attributes"]), *mark]
        return encode(request).encode("ascii")


def _log_record(entry: LogEntry) -> Fields:
    if isinstance(event := entry.body, Event):
        number, word = _ERROR if event.is_breach else _INFO
        text = f"{event.op} {outcomes.short_target(event)}"
    else:
        number, word = _WARN if entry.blocked else _INFO
        text = f"{entry.kind} {entry.tool or entry.run or ''}".rstrip()
    attributes = {
        "log.record.uid": f"{entry.store}:{entry.seq}",
        **{f"agentwatch.{name}": value for name, value in entry.to_json().items()},
    }
    return {
        "timeUnixNano": str(entry.nanoseconds),
        "severityNumber": number,
        "severityText": word,
        "body": {"stringValue": inert(text)},
        "attributes": otlp_json.attributes(attributes),
    }
