"""Byte streams that know how far into the TCP stream they have read.

The kernel names a connection's writers by position, which asyncio's own TLS would hide.
"""

import asyncio
import collections
import contextlib
import functools
import ssl
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, cast

READ_AHEAD = 1 << 18
MOST_HOARDED = 256 << 20  # by all connections together
_RECORD = 1 << 14
_LONGEST_HELLO = 1 << 16

_heard: dict[object, str | None] = {}  # for a moment, by TLS object


class TcpStream(asyncio.Protocol):
    hoarded: ClassVar[int] = 0

    def __init__(self, on_open: Callable[["TcpStream"], None] | None = None) -> None:
        self._on_open, self._loop = on_open, asyncio.get_running_loop()
        self._chunks: collections.deque[bytes] = collections.deque()
        self._arrived: asyncio.Future[None] | None = None
        self._drained: asyncio.Future[None] | None = None
        self._is_late = False
        self._extra = 0
        self.tcp = self
        self.position = 0  # of the next byte to be read
        self.received = self.sent = 0
        self.is_paused = self.has_ended = False
        self.on_end: Callable[[], None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if self._on_open:
            self._on_open(self)

    def data_received(self, data: bytes) -> None:
        self._chunks.append(data)
        self.received += len(data)
        if self.received - self.position > READ_AHEAD + self._extra:
            self.is_paused = True
            self.transport.pause_reading()
        _wake(self._arrived)

    def eof_received(self) -> bool:
        self.has_ended = True
        _wake(self._arrived)
        if self.on_end:
            self.on_end()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self.eof_received()
        self.resume_writing()
        self.stop_hoarding()

    def pause_writing(self) -> None:
        self._drained = self._loop.create_future()

    def resume_writing(self) -> None:
        _wake(self._drained)
        self._drained = None

    @property
    def is_quiet(self) -> bool:
        return not self._chunks and not self.has_ended

    async def read(self) -> bytes:
        """Empty at the end."""
        while self.is_quiet:
            if self._is_late:
                raise TimeoutError
            self._arrived = self._loop.create_future()
            await self._arrived
        if not self._chunks:
            return b""
        data = self._chunks.popleft()
        self.position += len(data)
        self._resume()
        return data

    def unread(self, data: bytes) -> None:
        if data:
            self._chunks.appendleft(data)
            self.position -= len(data)

    def write(self, data: bytes) -> None:
        if self.transport.is_closing():
            raise ConnectionResetError("the connection was closed")
        self.sent += len(data)
        self.transport.write(data)

    async def drain(self) -> None:
        if self._drained:
            await asyncio.shield(self._drained)

    def finish(self) -> None:
        """Ends this direction."""
        with contextlib.suppress(OSError):
            self.transport.write_eof()

    def close(self) -> None:
        self.transport.close()

    def hoard(self) -> bool:
        """Takes more in, so that a write which blocks can return. False if there is no room."""
        more = max(self._extra // 4, READ_AHEAD)
        if TcpStream.hoarded + more > MOST_HOARDED:
            return False
        TcpStream.hoarded += more
        self._extra += more
        self._resume()
        return True

    def stop_hoarding(self) -> None:
        TcpStream.hoarded -= self._extra
        self._extra = 0

    @contextlib.contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """After that long, a read that would wait raises TimeoutError."""
        timer = self._loop.call_later(seconds, self._expire)
        try:
            yield
        finally:
            timer.cancel()
            self._is_late = False

    def _expire(self) -> None:
        self._is_late = True
        _wake(self._arrived)

    def _resume(self) -> None:
        if self.is_paused and self.received - self.position <= READ_AHEAD + self._extra:
            self.is_paused = False
            self.transport.resume_reading()
        if self._extra and not self._chunks:
            self.stop_hoarding()


class TlsStream:
    def __init__(self, lower: "Stream", context: ssl.SSLContext, host: str | None = None) -> None:
        """A client's if it has a `host`."""
        self._lower = lower
        self.tcp: TcpStream = lower.tcp
        self._in, self._out = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._in, self._out, host is None, host)
        self._is_client = host is not None
        self._unread = b""
        self._unread_at = self._last_at = 0

    @property
    def position(self) -> int:
        """Where the record begins that holds the next byte."""
        return self._unread_at if self._unread else self._lower.position - self._in.pending

    @property
    def is_quiet(self) -> bool:
        return not self._unread and not self._in.pending and self._lower.is_quiet

    async def shake_hands(self) -> None:
        await self._do(self._tls.do_handshake)

    async def read(self) -> bytes:
        """From a client, one record at a time. Raises ssl.SSLEOFError if it was cut off."""
        self._last_at = self.position
        if self._unread:
            data, self._unread = self._unread, b""
            return data
        parts: list[bytes] = [await self._do(self._tls.read, _RECORD)]
        while self._is_client and parts[-1] and self._in.pending:
            try:
                parts.append(self._tls.read(_RECORD))
            except (ssl.SSLWantReadError, ssl.SSLZeroReturnError):
                break
        return b"".join(parts)

    def unread(self, data: bytes) -> None:
        """The end of what was read last."""
        self._unread, self._unread_at = data, self._last_at

    def write(self, data: bytes) -> None:
        self._tls.write(data)
        self._lower.write(self._out.read())

    async def drain(self) -> None:
        await self._lower.drain()

    def finish(self) -> None:
        with contextlib.suppress(OSError):
            self._tls.unwrap()
        self._flush()
        self._lower.finish()

    def close(self) -> None:
        self._lower.close()

    async def _do(self, step: Callable[..., Any], *arguments: Any) -> Any:
        while True:
            try:
                return step(*arguments)
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLZeroReturnError:
                return b""
            finally:
                self._flush()
            if data := await self._lower.read():
                self._in.write(data)
            else:
                self._in.write_eof()

    def _flush(self) -> None:
        if self._out.pending:
            with contextlib.suppress(OSError, RuntimeError):  # this direction has ended
                self._lower.write(self._out.read())


Stream = TcpStream | TlsStream


async def read_to_end(stream: Stream) -> bytes:
    """Like `read`, but a peer may go without TLS's last word."""
    try:
        return await stream.read()
    except ssl.SSLEOFError:
        return b""


async def server_name(stream: TcpStream) -> str | None:
    """The one in a ClientHello, which stays to be read."""
    incoming, seen = ssl.MemoryBIO(), b""
    tls = _listening().wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    while len(seen) < _LONGEST_HELLO and (data := await stream.read()):
        seen += data
        incoming.write(data)
        try:
            tls.do_handshake()
        except ssl.SSLWantReadError:
            continue
        except ssl.SSLError:
            break
    stream.unread(seen)
    return _heard.pop(tls, None)


@functools.cache
def _listening() -> ssl.SSLContext:
    """It breaks each handshake off once it has heard the server's name."""

    def note(tls: object, name: str | None, context: object) -> int:
        _heard[tls] = name
        return ssl.ALERT_DESCRIPTION_HANDSHAKE_FAILURE

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = note
    return context


def _wake(waiter: "asyncio.Future[None] | None") -> None:
    if waiter and not waiter.done():
        waiter.set_result(None)
