"""Both sockets speak JSON objects, each behind its length as four big-endian bytes."""

import json
import os
import socket
from collections.abc import Callable
from typing import Any

from agentwatch.core.errors import AgentwatchError, DaemonDown

Message = dict[str, Any]

MAX_MESSAGE = 4 << 20
_SUN_PATH_MAX = 107

_encode = json.JSONEncoder(separators=(",", ":")).encode
_decode = json.JSONDecoder().decode


class WireError(AgentwatchError):
    """The peer sent something that is not a message."""


class TooLarge(WireError):
    def __init__(self, size: int, limit: int) -> None:
        super().__init__(f"a message of {size} bytes is over the limit of {limit}")
        self.size, self.limit = size, limit


def send(sock: socket.socket, message: Message, limit: int | None = None) -> None:
    body = _encode(message).encode("ascii")
    if limit is not None and len(body) > limit:
        raise TooLarge(len(body), limit)
    sock.sendall(len(body).to_bytes(4, "big") + body, socket.MSG_NOSIGNAL)


def receive(sock: socket.socket, limit: int = MAX_MESSAGE) -> Message:
    """The next message, and not a byte more. Raises ConnectionError once the peer has gone."""
    return Inbox(sock, ahead=0).receive(limit)


class Inbox:
    """A connection's messages. It reads `ahead`, so that most take one syscall."""

    def __init__(self, sock: socket.socket, ahead: int = 4096) -> None:
        self.sock = sock
        self._ahead = ahead
        self._data = bytearray()

    def receive(self, limit: int = MAX_MESSAGE) -> Message:
        return self.body(self.size(limit))

    def size(self, limit: int = MAX_MESSAGE) -> int:
        size = int.from_bytes(self._take(4), "big")
        if size > limit:
            raise TooLarge(size, limit)
        return size

    def body(self, size: int) -> Message:
        try:
            message = _decode(self._take(size).decode("utf-8", "surrogatepass"))
        except (ValueError, RecursionError) as error:
            raise WireError(f"a message is not JSON: {error}") from None
        if not isinstance(message, dict):
            raise WireError("a message is not a JSON object")
        return message

    def raw(self, size: int) -> bytes:
        return bytes(self._take(size))

    def _take(self, size: int) -> bytearray:
        data = self._data
        while len(data) < size:
            part = self.sock.recv(max(self._ahead, min(size - len(data), 1 << 18)))
            if not part:
                raise ConnectionResetError("the peer closed the connection")
            data += part
        taken, self._data = data[:size], data[size:]
        return taken


def at_path(operation: Callable[[str], None], path: str) -> None:
    """Bind or connect a Unix socket, also where the path is too long for `sun_path`."""
    if len(os.fsencode(path)) <= _SUN_PATH_MAX:
        operation(path)
        return
    folder = os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
    try:
        operation(f"/proc/self/fd/{folder}/{os.path.basename(path)}")
    finally:
        os.close(folder)


def connect(path: str, kind: Callable[[int, int], Any] = socket.socket) -> socket.socket:
    sock: socket.socket = kind(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        at_path(sock.connect, path)
    except (FileNotFoundError, ConnectionRefusedError):
        sock.close()
        raise DaemonDown(
            f"no daemon answers at {path}; start one with `agentwatch daemon`"
        ) from None
    except OSError:
        sock.close()
        raise
    return sock


def ask(sock: socket.socket, message: Message, limit: int = 256 << 20) -> Message:
    """One request and its reply. A reply of `{"error": text}` is raised."""
    send(sock, message)
    reply = receive(sock, limit)
    if "error" in reply:
        raise AgentwatchError(reply["error"])
    return reply
