"""The MCP client, which started the relay and speaks on its stdio."""

import asyncio
import contextlib
import os
import select
import threading
from collections.abc import AsyncIterator

from agentwatch.bridges.jsontext import Json
from agentwatch.bridges.mcp import framing

_CHUNK = 1 << 16
_READ_AHEAD = 1024  # chunks


async def frames() -> AsyncIterator[framing.Frame]:
    """Read by a thread: the input may be a file, or shared with a process that expects to block."""
    loop, room = asyncio.get_running_loop(), threading.Semaphore(_READ_AHEAD)
    chunks: asyncio.Queue[bytes] = asyncio.Queue()

    def read() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            with contextlib.suppress(OSError):
                while room.acquire() and (chunk := _chunk()):
                    loop.call_soon_threadsafe(chunks.put_nowait, chunk)
            loop.call_soon_threadsafe(chunks.put_nowait, b"")

    threading.Thread(target=read, daemon=True).start()
    lines = framing.LineFrames()
    while True:
        chunk = await chunks.get()
        room.release()
        for frame in lines.feed(chunk):
            yield frame
        if not chunk:
            return


def _chunk() -> bytes:
    select.select([0], [], [])  # the client may have made it non-blocking
    return os.read(0, _CHUNK)


def send(message: Json) -> None:
    """Blocks, so that a client which does not read holds up the server, as it would alone."""
    rest = memoryview(framing.encode(message))
    with contextlib.suppress(OSError):  # a client that has gone is noticed where its output ends
        while rest:
            select.select([], [1], [])
            rest = rest[os.write(1, rest) :]
