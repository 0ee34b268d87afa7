"""From bytes to messages. Of one that cannot be relayed, enough is read to say whose it was."""

import contextlib
import re
from typing import Any

from agentwatch.bridges import jsontext
from agentwatch.bridges.jsontext import Json
from agentwatch.bridges.mcp import rpc

MAX_MESSAGE = 32 << 20
MAX_DEPTH = 200  # well within what Python can write out again

_MEMBERS = ("jsonrpc", "id", "method", "params", "result", "error")
_EDGE = 4096  # bytes at each end of a message, where its `id` is

_TEXT = rb'"(?:[^"\\]|\\.)*"'
_ID = rb'"id"\s*:\s*(?P<id>' + _TEXT + rb"|-?\d+)\s*"
_PLAIN = _TEXT + rb"\s*:\s*(?:" + _TEXT + rb"|[\w.+-]+)\s*"  # a member that holds no others
_LEADING = rb"[^{\[]*\{\s*(?:" + _PLAIN + rb",\s*)*"
_ID_FIRST = re.compile(_LEADING + _ID + rb"[,}]")
_ID_LAST = re.compile(rb",\s*" + _ID + rb"(?:,\s*" + _PLAIN + rb")*\}\s*\Z")
_BARE = re.compile(rb'\s*\{\s*"(?:id|method|result)"')  # of a peer that leaves out `jsonrpc`
_REPLY = re.compile(_LEADING + rb'"(?:result|error)"\s*:', re.IGNORECASE)


class Frame:
    """One message's bytes as they come. Past the limit, only its two ends are kept."""

    def __init__(self, data: bytes = b"") -> None:
        self._data = bytearray()
        self._is_cut = False
        self.add(data)

    def add(self, data: bytes) -> None:
        self._data += data
        if self._is_cut or len(self._data) > MAX_MESSAGE:
            self._is_cut = True
            del self._data[_EDGE:-_EDGE]

    def is_blank(self) -> bool:
        return not self._data or self._data.isspace()

    def parse(self) -> Json:
        """Raises rpc.Invalid, also for what another reader could take for another message."""
        if self._is_cut:
            raise self._invalid(f"is over the limit of {MAX_MESSAGE} bytes")
        try:
            message = jsontext.loads(bytes(self._data))
        except ValueError as problem:
            raise self._invalid(f"is not valid JSON: {problem}", rpc.PARSE_ERROR) from None
        if not isinstance(message, dict):
            raise self._invalid("is not a JSON object; batches are not relayed")
        if jsontext.is_deeper(message, MAX_DEPTH):
            raise self._invalid(f"is nested deeper than {MAX_DEPTH} levels")
        if message.get("id") is not None and type(message["id"]) not in (str, int):
            raise self._invalid("has an `id` that is neither a string nor a whole number")
        if not isinstance(message.get("method", ""), str) or rpc.miscased(message, _MEMBERS):
            raise self._invalid("has a `method` that is not a string, or a miscased key")
        if ("method" in message) == ("result" in message or "error" in message):
            raise self._invalid("must have either a `method`, or a `result` or `error`")
        if "result" in message and "error" in message:  # some write the unused one as null
            del message["error" if message["error"] is None else "result"]
        return message

    def _invalid(self, flaw: str, code: int = rpc.INVALID_REQUEST) -> rpc.Invalid:
        head, tail = bytes(self._data[:_EDGE]), bytes(self._data[-_EDGE:])
        request_id: Any = None
        if b'"jsonrpc"' not in head + tail and not _BARE.match(head):  # such as a line of a log
            return rpc.Invalid(code, f"a message {flaw}")
        if found := _ID_FIRST.match(head) or _ID_LAST.search(tail):
            with contextlib.suppress(ValueError):
                request_id = jsontext.loads(found["id"])
        if _REPLY.match(head) or (request_id is not None and b'"method"' not in head + tail):
            return rpc.Invalid(rpc.INTERNAL_ERROR, f"the reply {flaw}", request_id, is_reply=True)
        return rpc.Invalid(code, f"a message {flaw}", request_id)


class LineFrames:
    """On stdio each line that is not blank is a message."""

    def __init__(self) -> None:
        self._frame = Frame()

    def feed(self, chunk: bytes) -> list[Frame]:
        """An empty chunk is the end of the input."""
        *ends, rest = (chunk or b"\n").split(b"\n")
        frames = []
        for end in ends:
            self._frame.add(end)
            frames.append(self._frame)
            self._frame = Frame()
        self._frame.add(rest)
        return [frame for frame in frames if not frame.is_blank()]


def encode(message: Json) -> bytes:
    """Always written afresh, so that the reader cannot see another message in the line."""
    return jsontext.dumps(message).encode() + b"\n"
