"""Puts a relay together from the command's options, and runs it in this process."""

import asyncio
import concurrent.futures
import functools
import os
import signal
from collections.abc import Sequence

from agentwatch.bridges.mcp import stdio_client
from agentwatch.bridges.mcp.links import http_headers
from agentwatch.bridges.mcp.links.server_process import StdioLink
from agentwatch.bridges.mcp.relay import MAX_OPEN, Connect, Relay
from agentwatch.core.party import Party


def connector(command: Sequence[str], url: str | None, headers: Sequence[str]) -> Connect:
    """Raises AgentwatchError for a bad option."""
    if url is None:
        return functools.partial(StdioLink, command)
    from agentwatch.bridges.mcp.links import http_link, local_http  # slow to import

    endpoint = http_link.parse_url(http_headers.filled(url, os.environ, "--url"))
    given = http_headers.given(headers, os.environ)
    if command:
        local_http.check_local(endpoint)
        return functools.partial(local_http.LocalHttpLink, command, endpoint, given)
    return functools.partial(http_link.HttpLink, endpoint, given)


def serve(connect: Connect, role: str | None, party: Party) -> int:
    """Gives the exit status. Threads may still wait for the daemon, so leave by `os._exit`."""
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    # Each open request may be waiting for an approval.
    loop.set_default_executor(concurrent.futures.ThreadPoolExecutor(2 * MAX_OPEN))
    relay = Relay(connect, stdio_client.send, role, party)
    received: list[int] = []

    def stop(number: int) -> None:
        received.append(number)
        relay.done.set()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, stop, number)
    status = loop.run_until_complete(relay.serve(stdio_client.frames()))
    return 128 + received[0] if received else status
