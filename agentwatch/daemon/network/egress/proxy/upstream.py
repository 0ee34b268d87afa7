"""Connections to origins, directly or through the company's proxy."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Sequence

import h11

from agentwatch.daemon.network.egress.proxy.messages.refusal import RequestRefused
from agentwatch.daemon.network.egress.proxy.shared import ProxyState
from agentwatch.daemon.network.egress.proxy.streams import Stream, TcpStream, TlsStream
from agentwatch.policy.matching.urls import Origin
from agentwatch.sandbox.company_proxy import CompanyProxy

MAX_REPLY_HEAD = 1 << 18
_CONNECT_WAIT = 30.0  # seconds
_HEAD_START = 0.25  # of one address before the next is tried too, as in RFC 8305

MoreAddresses = Callable[[], Awaitable[list[str]]]


class OriginLink:
    """`via` is set if requests go to the company's proxy as they are, and not through a tunnel."""

    def __init__(self, origin: Origin, stream: Stream, via: CompanyProxy | None) -> None:
        self.origin, self.stream, self.via = origin, stream, via
        self.http = h11.Connection(h11.CLIENT, MAX_REPLY_HEAD)
        self.is_used = False


async def link(
    state: ProxyState,
    origin: Origin,
    via: CompanyProxy | None,
    addresses: Sequence[str],
    more: MoreAddresses | None,
) -> OriginLink:
    if via and origin.scheme == "http":
        return OriginLink(origin, await _to_company(state, via), via)
    stream = await tunnel(state, origin, via, addresses, more)
    if origin.scheme == "https":
        stream = await _verified(state, stream, origin.host)
    return OriginLink(origin, stream, None)


async def tunnel(
    state: ProxyState,
    origin: Origin,
    via: CompanyProxy | None,
    addresses: Sequence[str],
    more: MoreAddresses | None = None,
) -> Stream:
    if not via:
        return await _first_to_answer(origin.target, addresses, origin.port, more)
    stream, http = await _to_company(state, via), h11.Connection(h11.CLIENT, MAX_REPLY_HEAD)
    headers = [(b"Host", origin.target.encode()), *via.headers]
    try:
        for event in h11.Request(method="CONNECT", target=origin.target, headers=headers), _END:
            stream.write(http.send(event) or b"")
        with stream.tcp.within(_CONNECT_WAIT):
            while not isinstance(reply := http.next_event(), h11.Response):
                if reply is h11.NEED_DATA:
                    http.receive_data(await stream.read())
    except (OSError, h11.ProtocolError):
        stream.close()
        raise RequestRefused(502, f"the proxy {via} gave no answer for {origin.target}") from None
    if reply.status_code >= 300:
        stream.close()
        status = reply.status_code if reply.status_code >= 400 else 502
        raise RequestRefused(
            status,
            f"the proxy {via} answered {reply.status_code} for {origin.target}"
            + (". Put its user and password into the proxy variable" if status == 407 else ""),
            [each for each in reply.headers if each[0] == b"proxy-authenticate"],
        )
    stream.unread(http.trailing_data[0])
    return stream


_END = h11.EndOfMessage()


async def _to_company(state: ProxyState, via: CompanyProxy) -> Stream:
    addresses = await state.look_up(via.host, patient=True)
    stream = await _first_to_answer(f"the proxy {via}", addresses, via.port, None)
    return await _verified(state, stream, via.host) if via.scheme == "https" else stream


async def _verified(state: ProxyState, lower: Stream, host: str) -> TlsStream:
    stream = TlsStream(lower, state.verifier, host)
    try:
        with stream.tcp.within(_CONNECT_WAIT):
            await stream.shake_hands()
    except ssl.SSLCertVerificationError as error:
        stream.close()
        raise RequestRefused(
            502,
            f"the certificate of {host} is not trusted ({error.verify_message}), so nothing was "
            "sent. For a private authority, set SSL_CERT_FILE before `agentwatch run`",
        ) from None
    except OSError as error:
        stream.close()
        raise RequestRefused(502, f"no TLS with {host}: {error or 'timed out'}") from None
    return stream


async def _first_to_answer(
    what: str, addresses: Sequence[str], port: int, more: MoreAddresses | None
) -> TcpStream:
    """The client's connect has succeeded, so it will not try the name's other addresses itself."""
    loop, ahead = asyncio.get_running_loop(), list(addresses)
    deadline, why = loop.time() + _CONNECT_WAIT, "its name does not resolve"
    trying: set[asyncio.Future[tuple[asyncio.Transport, TcpStream]]] = set()
    try:
        while loop.time() < deadline:
            if more and not ahead:
                ahead, more = await more(), None
            if ahead:
                attempt = loop.create_connection(TcpStream, ahead.pop(0), port)
                trying.add(asyncio.ensure_future(attempt))
            if not trying:
                raise RequestRefused(502, f"cannot connect to {what}: {why}")
            wait = _HEAD_START if ahead or more else deadline - loop.time()
            await asyncio.wait(trying, timeout=wait, return_when=asyncio.FIRST_COMPLETED)
            for done in [each for each in trying if each.done()]:
                trying.remove(done)
                if not done.exception():
                    return done.result()[1]
                why = str(done.exception())
        raise RequestRefused(504, f"cannot connect to {what}: timed out")
    finally:
        for other in trying:
            if not other.cancel() and not other.exception():
                other.result()[1].close()
