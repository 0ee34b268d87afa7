"""OpenTelemetry logs, over HTTP in OTLP's JSON encoding."""

import json
import socket
from typing import Any

from agentwatch.core.text import inert
from agentwatch.records import outcomes, values
from agentwatch.records.event import Event
from agentwatch.records.values import Fields
from agentwatch.store.export.shipping.log import LogEntry
from agentwatch.store.export.shipping.sink import Parcel, Sink, encode

_RECORDS_AT_ONCE = 500
_INFO, _WARN, _ERROR = (9, "INFO"), (13, "WARN"), (17, "ERROR")


class Otlp(Sink):
    def pack(self, after: int, through: int, state: Fields) -> Parcel:
        through, lines = self.gather(after, through, _RECORDS_AT_ONCE, _log_record)
        resource = {
            "service.name": "agentwatch",
            "service.instance.id": self.log.store,
            "host.name": socket.gethostname(),
        }
        body = (
            f'{{"resourceLogs":[{{"resource":{encode({"attributes": _attributes(resource)})},'
            f'"scopeLogs":[{{"scope":{{"name":"agentwatch"}},"logRecords":[{",".join(lines)}]}}]}}]}}'
        )
        return Parcel(through, len(lines), body.encode("ascii"), state)

    def send(self, parcel: Parcel) -> int:
        reply = self.connection.post(parcel.body, key=self.key(parcel))
        # The protocol forbids sending a partly accepted request again.
        try:
            return int(json.loads(reply)["partialSuccess"]["rejectedLogRecords"])
        except (ValueError, KeyError, TypeError):
            return 0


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
        "attributes": _attributes(attributes),
    }


def _attributes(fields: Fields) -> list[Fields]:
    return [
        {"key": key, "value": _any(value)} for key, value in fields.items() if value is not None
    ]


def _any(value: Any) -> Fields:
    if isinstance(value, bool):
        return {"boolValue": value}
    if values.fits_integer(value):
        return {"intValue": str(value)}
    # Lists and objects go as JSON text: an agent chooses their keys and their depth.
    return {"stringValue": value if isinstance(value, str) else encode(value)}
