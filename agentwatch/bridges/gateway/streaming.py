"""Reads an upstream's reply within limits, and relays a streamed one through the gate."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

import aiohttp
from aiohttp import web

from agentwatch.bridges.gateway.apis import sse
from agentwatch.bridges.gateway.apis.exchange import MAX_BODY, BadReply, Refused, Stream
from agentwatch.bridges.gateway.gatekeeper import Turn
from agentwatch.core.errors import AgentwatchError

UPSTREAM_FAULTS = (aiohttp.ClientError, asyncio.TimeoutError, BadReply)

_KEEP_ALIVE_EVERY = 15
_TRAILERS_WAIT = 1


async def relay(
    upstream: aiohttp.ClientResponse,
    response: web.StreamResponse,
    stream: Stream,
    turn: Turn,
    explain: Callable[[BaseException], Refused],
) -> None:
    """The status has gone out, so a fault ends the stream with an error event."""
    batches, trailers = _events(upstream), b""
    try:
        async for events in batches:
            passed = bytearray()
            try:
                for event in events:
                    if stream.ended:
                        trailers += _trailer(event)
                    else:
                        passed += stream.feed(event)
            finally:
                await response.write(passed)
            if stream.ended:
                break
        if stream.failed:
            return
        if not stream.whole():
            raise aiohttp.ClientPayloadError
        ruling = asyncio.ensure_future(turn.rule(stream.id, stream.calls()))
        try:
            while (await asyncio.wait([ruling], timeout=_KEEP_ALIVE_EVERY))[1]:
                await response.write(sse.KEEP_ALIVE)
        finally:
            ruling.cancel()
        await response.write(stream.release(ruling.result()) + trailers)
    except aiohttp.ClientConnectionResetError:  # despite its name, from writing to the client
        return
    except (AgentwatchError, *UPSTREAM_FAULTS) as fault:
        if not stream.failed:
            await response.write(stream.error(explain(fault).error))
        return
    with contextlib.suppress(*UPSTREAM_FAULTS):
        await asyncio.wait_for(_drain(batches, response), _TRAILERS_WAIT)


async def limited(upstream: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in upstream.content.iter_any():
        size += len(chunk)
        if size > MAX_BODY:
            raise BadReply(f"it is over the limit of {MAX_BODY} bytes")
        yield chunk


async def _events(upstream: aiohttp.ClientResponse) -> AsyncIterator[list[sse.SseEvent]]:
    parser = sse.Parser()
    async for chunk in limited(upstream):
        yield parser.feed(chunk)
    yield parser.close()


def _trailer(event: sse.SseEvent) -> bytes:
    """After the last event, only what cannot hold a call."""
    return event.raw if event.data in (b"", b"[DONE]") else b""


async def _drain(batches: AsyncIterator[list[sse.SseEvent]], response: web.StreamResponse) -> None:
    """Reading to the end lets the connection to the upstream be used again."""
    async for events in batches:
        await response.write(b"".join(map(_trailer, events)))
