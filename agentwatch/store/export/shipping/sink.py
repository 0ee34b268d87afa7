"""What the three kinds of destination have in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

from agentwatch.records.values import Fields
from agentwatch.store.export.shipping.cursor import Cursor
from agentwatch.store.export.shipping.destination import Connection
from agentwatch.store.export.shipping.log import Log, LogEntry

# Receivers commonly refuse requests of over 4 MiB.
_BYTES_AT_ONCE = 2 << 20
_LONGEST_TEXT, _MOST_ITEMS, _MOST_FIELDS = 512, 3, 64  # in a record that was too large

encode = json.JSONEncoder(separators=(",", ":")).encode


class Parcel(NamedTuple):
    """One request. With no `records` there is nothing to send up to `through`."""

    first: int  # the seq of its first record
    through: int
    records: int
    body: bytes
    state: Fields
    is_abridged: bool = False


class Receipt(NamedTuple):
    """Of a request that was taken: how many of its records were refused for good, and why."""

    refused: int = 0
    why: str = ""


class Sink(ABC):
    most = 1  # records in a request
    repeats_after_errors = True  # whether the same request may follow a `ServerError`
    errors_before_doubt = 3  # after which they are put down to a record

    def __init__(self, connection: Connection, log: Log) -> None:
        self.connection, self.log = connection, log
        self.largest = _BYTES_AT_ONCE

    def resume(self, cursor: Cursor) -> int:
        """The seq to go on after. It is asked at the start and after every failure."""
        return cursor.seq

    @abstractmethod
    def pack(self, after: int, through: int, state: Fields, most: int) -> Parcel:
        """The next request. Given its own `through`, it must come out the same again."""

    @abstractmethod
    def send(self, parcel: Parcel) -> Receipt: ...

    @abstractmethod
    def shortened(self, body: bytes) -> bytes:
        """The body of a request for one record, with its long fields cut."""

    def abridged(self, parcel: Parcel) -> Parcel | None:
        """None if there is nothing to cut."""
        body = self.shortened(parcel.body)
        return (
            parcel._replace(body=body, is_abridged=True) if len(body) < len(parcel.body) else None
        )

    def key(self, parcel: Parcel) -> str:
        """Another body has another key, or a receiver would repeat its refusal."""
        start = f"{parcel.first}-" if parcel.records > 1 else ""
        return f"{self.log.store}:{start}{parcel.through}{':abridged' * parcel.is_abridged}"

    def gather(
        self, after: int, through: int, most: int, render: Callable[[LogEntry], Fields]
    ) -> tuple[int, int, list[str]]:
        """The seq of the next entry, the seq that the entries reach, and those as JSON."""
        lines: list[str] = []
        first, size = through, 0
        for entry in self.log.entries(after, through):
            line = encode(render(entry))
            size += len(line)
            if lines and (len(lines) == most or size > self.largest):
                return first, entry.seq - 1, lines
            first = min(first, entry.seq)
            lines.append(line)
        return first, through, lines


def cut(value: Any) -> Any:
    """With each long text and list cut short."""
    if isinstance(value, dict):
        return {name: cut(item) for name, item in islice(value.items(), _MOST_FIELDS)}
    if isinstance(value, list):
        return list(map(cut, value[:_MOST_ITEMS]))
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        return f"{value[:_LONGEST_TEXT]}… ({len(value):,} characters)"
    return value
