"""Server-sent events, however the network cut them up."""

from typing import NamedTuple

from agentwatch.bridges import jsontext

MEDIA_TYPE = "text/event-stream"
KEEP_ALIVE = b": waiting\n\n"
BOM = b"\xef\xbb\xbf"

_FIELDS = (b"", b"data", b"event", b"id", b"retry")  # the first is a comment's


class SseEvent(NamedTuple):
    raw: bytes  # as it came, with the blank line that ends it
    data: bytes  # empty for a comment
    name: str = ""


class Parser:
    """Drops each line that is no field of an event: a lenient reader might find a call in it."""

    def __init__(self) -> None:
        self.last_id = b""
        self.retry: float | None = None  # seconds to wait before connecting again
        self._line = bytearray()
        self._raw = bytearray()
        self._data: list[bytes] = []
        self._name = b""
        self._after_cr = False

    @property
    def pending(self) -> int:
        """The size of the event that has not ended yet."""
        return len(self._raw) + len(self._line)

    def feed(self, chunk: bytes) -> list[SseEvent]:
        events = []
        for piece in chunk.splitlines(keepends=True):
            # The second half of a CRLF that was cut in two ends no line of its own.
            cut, self._after_cr = self._after_cr and piece == b"\n", piece.endswith(b"\r")
            if cut and not self._raw:
                events.append(SseEvent(piece, b""))
            elif cut and self._raw.endswith(b"\r"):
                self._raw += piece
            elif not cut:
                self._line += piece
                if piece.endswith((b"\r", b"\n")) and (event := self._end_line()):
                    events.append(event)
        return events

    def close(self) -> list[SseEvent]:
        """Some servers leave out the blank line after their last event."""
        return self.feed(b"\r\n\r\n" if self._line else b"\r\n") if self.pending else []

    def _end_line(self) -> SseEvent | None:
        raw = bytes(self._line)
        self._line.clear()
        line = raw.removeprefix(BOM).rstrip(b"\r\n")
        name, _, value = line.partition(b":")
        if name in _FIELDS:
            self._raw += raw
        if line:
            self._take(name, value)
            return None
        data = b"\n".join(self._data).strip()
        event = SseEvent(bytes(self._raw), data, self._name.decode(errors="replace"))
        self._raw.clear()
        self._data.clear()
        self._name = b""
        return event

    def _take(self, name: bytes, value: bytes) -> None:
        if name == b"data":
            self._data.append(value)
        elif name == b"event":
            self._name = value.strip()
        elif name == b"id":
            self.last_id = value.strip()
        elif name == b"retry" and value.strip().isdigit() and len(value) < 16:
            self.retry = int(value) / 1000


def encode(data: jsontext.Json, name: str | None = None) -> bytes:
    head = f"event: {name}\n" if name and name.isprintable() else ""
    return f"{head}data: {jsontext.dumps(data)}\n\n".encode()
