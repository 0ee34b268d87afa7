"""What the three kinds of destination have in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from agentwatch.records.values import Fields
from agentwatch.store.export.shipping.cursor import Cursor
from agentwatch.store.export.shipping.destination import Connection
from agentwatch.store.export.shipping.log import Log, LogEntry

# Receivers commonly refuse requests of over 4 MiB.
_BYTES_AT_ONCE = 2 << 20

encode = json.JSONEncoder(separators=(",", ":")).encode


class Parcel(NamedTuple):
    """One request. With no `records` there is nothing to send up to `through`."""

    through: int
    records: int
    body: bytes
    state: Fields


class Sink(ABC):
    def __init__(self, connection: Connection, log: Log) -> None:
        self.connection, self.log = connection, log

    def resume(self, cursor: Cursor) -> int:
        """The seq to go on after. It is asked at the start and after every failure."""
        return cursor.seq

    @abstractmethod
    def pack(self, after: int, through: int, state: Fields) -> Parcel:
        """The next request. Given its own `through`, it must come out the same again."""

    @abstractmethod
    def send(self, parcel: Parcel) -> int:
        """Deliver it, and return how many of its records the destination refused for good."""

    def key(self, parcel: Parcel) -> str:
        return f"{self.log.store}:{parcel.through}"

    def gather(
        self, after: int, through: int, most: int, render: Callable[[LogEntry], Fields]
    ) -> tuple[int, list[str]]:
        """The next entries as JSON, and the seq that they reach."""
        lines: list[str] = []
        size = 0
        for entry in self.log.entries(after, through):
            line = encode(render(entry))
            size += len(line)
            if lines and (len(lines) == most or size > _BYTES_AT_ONCE):
                return entry.seq - 1, lines
            lines.append(line)
        return through, lines
