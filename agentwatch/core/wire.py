"""Both sockets speak JSON objects, each behind its length as four big-endian bytes."""

import _socket
import contextlib
import json
import os
import select
import socket
import struct
import time
from collections.abc import Callable
from typing import Any

from agentwatch.core.errors import AgentwatchError, DaemonDown, DaemonStuck

Message = dict[str, Any]

MAX_MESSAGE = 4 << 20
_SUN_PATH_MAX = 107
_SILENCE, _PING_WAIT = 2.0, 5.0  # seconds
_BUSY_WAIT = 60.0  # for one that answers nothing, but computes
_LONGEST_WAIT = 600.0  # for a daemon that answers others
_SEND_WAIT = struct.pack("ll", 20, 0)

_encode = json.JSONEncoder(separators=(",", ":")).encode
_poll = select.poll  # before gevent replaces it with one that switches greenlets
_decode = json.JSONDecoder().decode


class Line(socket.socket):
    """A connection that knows where it leads."""

    path = ""


class WireError(AgentwatchError):
    """The peer sent something that is not a message."""


class TooLarge(WireError):
    def __init__(self, size: int, limit: int) -> None:
        super().__init__(f"a message of {size} bytes is over the limit of {limit}")
        self.size, self.limit = size, limit


def send(sock: socket.socket, message: Message, limit: int | None = None) -> None:
    sock.sendall(framed(message, limit), socket.MSG_NOSIGNAL)


def framed(message: Message, limit: int | None = None) -> bytes:
    body = _encode(message).encode("ascii")
    if limit is not None and len(body) > limit:
        raise TooLarge(len(body), limit)
    return len(body).to_bytes(4, "big") + body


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

    def await_data(self) -> None:
        """After a time-out this can be tried again, as nothing is half read."""
        if not self._data:
            self._data += self.sock.recv(max(self._ahead, 1))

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


def connect(path: str, kind: Callable[[int, int], Any] = Line) -> socket.socket:
    sock: socket.socket = kind(socket.AF_UNIX, socket.SOCK_STREAM)
    if isinstance(sock, Line):
        sock.path = path
    try:
        # The queue of a listener that has stopped fills in the end.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _SEND_WAIT)
        at_path(sock.connect, path)
    except BlockingIOError:
        sock.close()
        raise DaemonStuck(f"the daemon at {path} takes no more connections") from None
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
    """One request and its reply. A reply of `{"error": text}` is raised, and so is DaemonStuck."""
    try:
        send(sock, message)
    except BlockingIOError:
        raise _stuck(sock) from None
    patience = sock.gettimeout() or _LONGEST_WAIT
    if isinstance(sock, Line) and patience > _SILENCE + _PING_WAIT:
        _await_reply(sock, patience)
    reply = receive(sock, limit)
    if "error" in reply:
        raise AgentwatchError(reply["error"])
    return reply


def _await_reply(sock: Line, patience: float) -> None:
    began = time.monotonic()
    while not _is_readable([sock], _SILENCE):
        if (waited := time.monotonic() - began) > patience:
            raise _stuck(sock)
        ticks = _processor_time(peer_pid(sock))
        if not is_answering(sock.path, sock, _PING_WAIT) and (
            waited > _BUSY_WAIT or ticks == _processor_time(peer_pid(sock))
        ):
            raise _stuck(sock)


def _processor_time(pid: int) -> list[bytes] | None:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as facts:
        return facts.read().rpartition(b")")[2].split()[11:13]
    return None


def is_answering(path: str, asked: socket.socket, seconds: float) -> bool:
    """Tells a slow request from a stuck daemon, which does not even refuse another."""
    try:
        with contextlib.closing(connect(path, _socket.socket)) as other:
            send(other, {"op": "ping"})
            return _is_readable([asked, other], seconds)
    except DaemonStuck:
        return False
    except (DaemonDown, OSError):  # it is leaving, or this process is out of descriptors
        return True


def peer_pid(sock: socket.socket) -> int:
    """0 if it is in no PID namespace that this process sees."""
    pid: int = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
    return pid


def _is_readable(sockets: list[socket.socket], seconds: float) -> bool:
    waiting = _poll()
    for sock in sockets:
        waiting.register(sock, select.POLLIN)
    return bool(waiting.poll(seconds * 1000))


def _stuck(sock: socket.socket) -> DaemonStuck:
    """Hangs up, so that the daemon drops the request and no late reply is taken for another's."""
    pid = peer_pid(sock)
    sock.shutdown(socket.SHUT_RDWR)
    return DaemonStuck(
        f"timed out: the daemon, pid {pid}, does not answer. It is stopped or stuck; continue it,"
        " or kill it and start another, which adopts its runs"
    )
