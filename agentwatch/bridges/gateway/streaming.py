"""Reads an upstream's reply within limits, and relays a streamed one through the gate."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

import aiohttp
from aiohttp import web

from agentwatch.bridges import sse
from agentwatch.bridges.gateway.apis.exchange import MAX_BODY, BadReply, Refused, Stream
from agentwatch.bridges.gateway.gatekeeper import Turn
from agentwatch.core.errors import AgentwatchError

UPSTREAM_FAULTS = (aiohttp.ClientError, asyncio.TimeoutError, BadReply)

_KEEP_ALIVE_EVERY = 15
_TRAILERS_WAIT = 1


async def relay(
    chunks: AsyncIterator[bytes],
    response: web.StreamResponse,
    stream: Stream,
    turn: Turn,
    explain: Callable[[BaseException], Refused],
) -> None:
    """The status has gone out, so a fault ends the stream with an error event."""
    batches, trailers = _events(chunks), b""
    written = time.monotonic()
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
            if passed:
                written = time.monotonic()
            elif time.monotonic() - written > _KEEP_ALIVE_EVERY:  # a long call is being held
                written = time.monotonic()
                await response.write(stream.keep_alive)
            if stream.ended:
                break
        if stream.failed:
            return
        if not stream.whole():
            raise aiohttp.ClientPayloadError
        ruling = asyncio.ensure_future(turn.rule(stream.id, stream.calls()))
        try:
            while (await asyncio.wait([ruling], timeout=_KEEP_ALIVE_EVERY))[1]:
                await response.write(stream.keep_alive)
        finally:
            ruling.cancel()
        await response.write(stream.release(ruling.result()) + trailers)
    except aiohttp.ClientConnectionResetError:  # despite its name, from writing to the client
        return
    except (AgentwatchError, *UPSTREAM_FAULTS) as fault:
        if not stream.failed:
            await response.write(stream.error(explain(fault)))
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


async def peek(chunks: AsyncIterator[bytes]) -> tuple[bool, AsyncIterator[bytes]]:
    """Whether a body begins as JSON does, whatever it is labelled, and the same body again."""
    head, begins = bytearray(), b""
    async for chunk in chunks:
        head += chunk
        if begins := chunk.lstrip(b" \t\r\n" + sse.BOM)[:1]:
            break

    async def again() -> AsyncIterator[bytes]:
        yield bytes(head)
        async for chunk in chunks:
            yield chunk

    return begins in (b"{", b"["), again()


async def _events(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[sse.SseEvent]]:
    parser = sse.Parser()
    async for chunk in chunks:
        yield parser.feed(chunk)
    yield parser.close()


def _trailer(event: sse.SseEvent) -> bytes:
    """After the last event, only what cannot hold a call."""
    return event.raw if event.data in (b"", b"[DONE]") else b""


async def _drain(batches: AsyncIterator[list[sse.SseEvent]], response: web.StreamResponse) -> None:
    """Reading to the end lets the connection to the upstream be used again."""
    async for events in batches:
        await response.write(b"".join(map(_trailer, events)))
