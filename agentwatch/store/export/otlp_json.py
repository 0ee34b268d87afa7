"""What logs and traces have in common in OTLP's JSON encoding."""

import json
import socket
from collections.abc import Iterable
from typing import Any

from agentwatch.records import values
from agentwatch.records.values import Fields

_encode = json.JSONEncoder(separators=(",", ":")).encode


def request(store: str, signal: str, list_name: str, items: Iterable[str]) -> str:
    """`signal` is `Logs` or `Spans`, and each of the items is JSON already."""
    facts = {
        "service.name": "agentwatch",
        "service.instance.id": store,
        "host.name": socket.gethostname(),
    }
    resource = _encode({"attributes": attributes(facts)})
    scope = f'{{"scope":{{"name":"agentwatch"}},"{list_name}":[{",".join(items)}]}}'
    return f'{{"resource{signal}":[{{"resource":{resource},"scope{signal}":[{scope}]}}]}}'


def attributes(fields: Fields) -> list[Fields]:
    """A tuple is an array."""
    return [
        {"key": key, "value": _any(value)} for key, value in fields.items() if value is not None
    ]


def _any(value: Any) -> Fields:
    if isinstance(value, bool):
        return {"boolValue": value}
    if values.fits_integer(value):
        return {"intValue": str(value)}
    if isinstance(value, tuple):
        return {"arrayValue": {"values": [*map(_any, value)]}}
    # Lists and objects go as JSON text: an agent chooses their keys and their depth.
    return {"stringValue": value if isinstance(value, str) else _encode(value)}
