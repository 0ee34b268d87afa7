"""Server-sent events, however the network cut them up."""

from typing import NamedTuple

from agentwatch.bridges import jsontext

KEEP_ALIVE = b": waiting for approval\n\n"

_BOM = b"\xef\xbb\xbf"


class SseEvent(NamedTuple):
    raw: bytes  # as it came, with the blank line that ends it
    data: bytes  # empty for a comment


class Parser:
    def __init__(self) -> None:
        self._line = bytearray()
        self._raw = bytearray()
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[SseEvent]:
        events = []
        for piece in chunk.splitlines(keepends=True):
            # The second half of a CRLF that was cut in two ends no line of its own.
            cut, self._after_cr = self._after_cr and piece == b"\n", piece.endswith(b"\r")
            if cut and not self._raw:
                events.append(SseEvent(piece, b""))
                continue
            self._raw += piece
            if cut:
                continue
            self._line += piece.rstrip(b"\r\n")
            if piece.endswith((b"\r", b"\n")) and (event := self._end_line()):
                events.append(event)
        return events

    def close(self) -> list[SseEvent]:
        """Some servers leave out the blank line after their last event."""
        return self.feed(b"\r\n\r\n" if self._line else b"\r\n") if self._raw else []

    def _end_line(self) -> SseEvent | None:
        line = bytes(self._line).removeprefix(_BOM)
        self._line.clear()
        if line:
            name, _, value = line.partition(b":")
            if name == b"data":
                self._data.append(value)
            return None
        event = SseEvent(bytes(self._raw), b"\n".join(self._data).strip())
        self._raw.clear()
        self._data.clear()
        return event


def encode(data: jsontext.Json, name: str | None = None) -> bytes:
    head = f"event: {name}\n" if name and name.isprintable() else ""
    return f"{head}data: {jsontext.dumps(data)}\n\n".encode()
