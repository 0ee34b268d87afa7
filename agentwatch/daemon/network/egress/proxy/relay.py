"""Bytes in both directions, for a tunnel or a WebSocket."""

import asyncio
import contextlib

from agentwatch.daemon.network.egress.proxy.client import RunClient
from agentwatch.daemon.network.egress.proxy.messages.masking import ReplyMask
from agentwatch.daemon.network.egress.proxy.messages.refusal import RequestRefused
from agentwatch.daemon.network.egress.proxy.streams import Stream, read_to_end


async def relay(
    near: Stream, far: Stream, client: RunClient | None, mask: ReplyMask | None = None
) -> None:
    """With a `client`, each call that writes is judged."""

    async def outwards() -> None:
        while data := await read_to_end(near):
            if client:
                await client.clear(near.position, is_last=False)
            far.write(data)
            await far.drain()
        far.finish()

    async def inwards() -> None:
        while data := await read_to_end(far):
            near.write(mask.feed(data) if mask else data)
            await near.drain()
        if mask:
            near.write(mask.rest())
        near.finish()

    both = [asyncio.ensure_future(outwards()), asyncio.ensure_future(inwards())]
    try:
        with contextlib.suppress(OSError, RequestRefused):
            await asyncio.gather(*both)
    finally:
        for task in both:
            task.cancel()
        far.close()
