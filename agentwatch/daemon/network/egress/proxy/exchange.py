"""One request that has been allowed, and its reply."""

import asyncio
import zlib
from collections.abc import Callable

import h11

from agentwatch.daemon.network.egress.proxy.client import RunClient
from agentwatch.daemon.network.egress.proxy.messages.fields import HeaderFields, Headers
from agentwatch.daemon.network.egress.proxy.messages.masking import UNPACKED, ReplyMask, Unpacker
from agentwatch.daemon.network.egress.proxy.messages.refusal import RequestRefused
from agentwatch.daemon.network.egress.proxy.relay import relay
from agentwatch.daemon.network.egress.proxy.streams import Stream, read_to_end
from agentwatch.daemon.network.egress.proxy.upstream import OriginLink

_NOT_SENT_ON = {
    *(b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization"),
    *(b"upgrade", b"http2-settings"),  # after any upgrade but a WebSocket's, requests go unjudged
    *(b"x-original-url", b"x-rewrite-url"),  # some servers take these for the path
}
_COMPRESSION = {b"accept-encoding", b"sec-websocket-extensions", b"te"}
_NOT_SENT_BACK = {b"alt-svc", b"upgrade"}  # Alt-Svc leads to QUIC
_OF_PACKED_BODY = {b"content-encoding", b"content-length"}
_END = h11.EndOfMessage()  # a request's trailers are not judged, and so are dropped
_BODILESS = (204, 304)
_UPLOAD_WAIT = 1.0  # seconds, for the rest of a body once the reply is whole


def outgoing(method: bytes, fields: HeaderFields, is_masked: bool) -> Headers:
    """The headers that the origin is to get. A secret cannot be found in a compressed reply."""
    headers = fields.without(_NOT_SENT_ON | _COMPRESSION if is_masked else _NOT_SENT_ON)
    if is_masked:
        headers.append((b"Accept-Encoding", b"identity"))
    if method == b"GET" and fields.words(b"upgrade") == [b"websocket"]:
        headers += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
    return headers


class HttpExchange:
    def __init__(
        self,
        client: RunClient,
        near: Stream,
        http: h11.Connection,
        link: OriginLink,
        mask: ReplyMask | None,
    ) -> None:
        self._client, self._near, self._http = client, near, http
        self._link, self._far, self._mask = link, link.stream, mask
        self._refusal: RequestRefused | None = None

    async def run(
        self, request: h11.Request, fields: HeaderFields, on_status: Callable[[int], None]
    ) -> None:
        """`fields` are as the client sent them."""
        lengths, is_chunked = (
            fields.words(b"content-length"),
            b"transfer-encoding" in fields.by_name,
        )
        size = int(lengths[0]) if lengths else None if is_chunked else 0
        head, upload = self._link.http.send(request) or b"", None
        try:
            if size == 0:
                await self._upload(head, size)
            else:
                upload = asyncio.ensure_future(self._upload(head, size))
            reply = await self._head()
            on_status(reply.status_code)
            if isinstance(reply, h11.Response):
                await self._body(reply, request.method)
                if upload and not upload.done():
                    await asyncio.wait([upload], timeout=_UPLOAD_WAIT)
            else:
                await self._switch(reply)
        finally:
            self._near.tcp.on_end = None
            if upload:
                upload.cancel()

    async def _upload(self, head: bytes, left: int | None) -> None:
        """If the origin stops reading, the body is dropped, and its reply still gets through."""
        http, near, onward = self._http, self._near, self._link.http
        try:
            while True:
                event = http.next_event()
                if event is h11.NEED_DATA:
                    head = await self._pass(head)
                    http.receive_data(await read_to_end(near))
                    continue
                assert isinstance(event, h11.Data | h11.EndOfMessage)
                is_end = isinstance(event, h11.EndOfMessage)
                if isinstance(event, h11.Data) and left is not None:
                    left -= len(event.data)
                if left != 0 or not is_end:
                    await self._client.clear(self._end_of(left == 0 or is_end), left == 0 or is_end)
                head += onward.send(_END if is_end else event) or b""
                if is_end:
                    await self._pass(head)
                    break
        except RequestRefused as refusal:
            self._refusal = refusal
        except (h11.ProtocolError, OSError):
            self._refusal = RequestRefused(400, "the request's body is malformed or cut short")
        if self._refusal:
            self._far.tcp.transport.abort()
        elif near is not near.tcp:  # over TLS a client that has gone cannot be waiting for a reply
            near.tcp.on_end = self._far.close

    def _end_of(self, is_last: bool) -> int:
        """What follows the last piece is the next request."""
        is_exact = is_last and self._near is self._near.tcp
        return self._near.position - (len(self._http.trailing_data[0]) if is_exact else 0)

    async def _pass(self, data: bytes) -> bytes:
        if data and not self._far.tcp.transport.is_closing():
            self._far.write(data)
            await self._far.drain()
        return b""

    async def _head(self) -> h11.Response | h11.InformationalResponse:
        onward, began = self._link.http, self._far.tcp.position
        try:
            while True:
                event = onward.next_event()
                if event is h11.NEED_DATA:
                    onward.receive_data(await self._far.read())
                    continue
                if not isinstance(event, h11.Response | h11.InformationalResponse):
                    raise ConnectionResetError
                if event.status_code >= 200 or event.status_code == 101:
                    return event
                if self._http.their_http_version != b"1.0":
                    self._near.write(self._rewritten(event, HeaderFields(event), _NOT_SENT_BACK))
        except (h11.ProtocolError, OSError):
            if self._refusal:
                raise self._refusal from None
            if self._link.is_used and self._far.tcp.position - began < 64:
                # It closed an idle connection just now. The client knows whether to try again.
                raise ConnectionResetError from None
            # The library's message would quote the reply, which may hold a secret.
            raise RequestRefused(502, f"{self._link.origin} gave no valid reply") from None

    async def _body(self, reply: h11.Response, method: bytes) -> None:
        onward, near, mask = self._link.http, self._near, self._mask
        fields, dropped, unpacker = HeaderFields(reply), _NOT_SENT_BACK, None
        codings = [c for c in fields.words(b"content-encoding") if c not in (b"identity", b"")]
        if mask and codings and method != b"HEAD" and reply.status_code not in _BODILESS:
            if len(codings) > 1 or codings[0] not in UNPACKED:
                raise RequestRefused(
                    502, f"{self._link.origin} sent an encoding in which no secret can be masked"
                )
            dropped, unpacker = dropped | _OF_PACKED_BODY, Unpacker()
        ready = [self._rewritten(reply, fields, dropped)]

        async def flush() -> None:
            near.write(b"".join(ready))
            ready.clear()
            await near.drain()

        def add(data: bytes) -> None:
            if data:
                ready.append(self._http.send(h11.Data(data=data)) or b"")

        try:
            while not isinstance(event := onward.next_event(), h11.EndOfMessage):
                if not isinstance(event, h11.Data):
                    await flush()
                    onward.receive_data(await read_to_end(self._far))
                    continue
                for piece in unpacker.feed(event.data) if unpacker else (event.data,):
                    add(mask.feed(piece) if mask else piece)
                    if unpacker:
                        await flush()
        except (h11.ProtocolError, zlib.error):
            await flush()
            raise ConnectionResetError("the reply was cut short") from None
        add(mask.rest() if mask else b"")
        if event.headers:
            trailers = self._masked(event.headers.raw_items())
            is_old = self._http.their_http_version == b"1.0"
            event = h11.EndOfMessage(headers=[] if is_old else trailers)
        ready.append(self._http.send(event) or b"")
        await flush()

    async def _switch(self, reply: h11.InformationalResponse) -> None:
        fields = HeaderFields(reply)
        is_packed = self._mask and fields.words(b"sec-websocket-extensions")
        if fields.words(b"upgrade") != [b"websocket"] or is_packed:
            raise RequestRefused(502, f"{self._link.origin} switched to a protocol not asked for")
        self._near.tcp.on_end = None
        self._near.write(self._rewritten(reply, fields, _NOT_SENT_BACK - {b"upgrade"}))
        self._near.unread(self._http.trailing_data[0])
        self._far.unread(self._link.http.trailing_data[0])
        await relay(self._near, self._far, self._client, self._mask)

    def _rewritten(
        self,
        reply: h11.Response | h11.InformationalResponse,
        fields: HeaderFields,
        dropped: set[bytes],
    ) -> bytes:
        headers = self._masked(fields.without(dropped))
        reason = self._mask.whole(reply.reason) if self._mask else reply.reason
        if (headers, reason, b"1.1") != (fields.raw, reply.reason, reply.http_version):
            reply = type(reply)(status_code=reply.status_code, headers=headers, reason=reason)
        return self._http.send(reply) or b""

    def _masked(self, kept: Headers) -> Headers:
        mask, together = self._mask, b"\n".join(map(b"\n".join, kept))
        if not mask or mask.whole(together) == together:
            return kept
        return [(mask.whole(name), mask.whole(text)) for name, text in kept]
