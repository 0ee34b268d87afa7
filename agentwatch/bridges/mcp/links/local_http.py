"""A server that the relay starts, and that speaks HTTP. The kernel sees it like one on stdio."""

import asyncio
import contextlib
import ipaddress
import os
import socket
from collections.abc import Callable, Mapping, Sequence

import httpx

from agentwatch.bridges.jsontext import Json
from agentwatch.bridges.mcp.links.http_link import HttpLink
from agentwatch.bridges.mcp.links.server_process import ServerProcess
from agentwatch.bridges.mcp.waiting import within
from agentwatch.core.errors import AgentwatchError

_START = 300.0  # seconds; a launcher may have to install it first
_FIRST_LOOK, _SLOWEST_LOOK = 0.05, 0.5


def check_local(url: httpx.URL) -> None:
    with contextlib.suppress(ValueError):
        if url.host == "localhost" or ipaddress.ip_address(url.host).is_loopback:
            return
    raise AgentwatchError("with a server's command, --url must be on loopback, such as 127.0.0.1")


class LocalHttpLink(HttpLink):
    _HEEDS_PROXIES = False

    def __init__(
        self,
        command: Sequence[str],
        url: httpx.URL,
        headers: Mapping[str, str],
        unasked: Callable[[Json], None],
    ) -> None:
        super().__init__(url, headers, unasked)
        self._process = ServerProcess(command, _to_stderr)
        self._address = f"port {self._port()} of {url.host}"
        self._watching: asyncio.Task[None]

    async def start(self) -> None:
        if await self._is_listening():  # its calls would be recorded as if the kernel had held them
            raise AgentwatchError(f"another program listens on {self._address} already")
        await super().start()
        self.pid = await self._process.start()
        self._watching = asyncio.ensure_future(self._watch())

    async def ready(self) -> None:
        pause, deadline = _FIRST_LOOK, asyncio.get_running_loop().time() + _START
        while not await within(pause, self.gone) and not await self._is_listening():
            pause = min(pause * 1.5, _SLOWEST_LOOK)
            if asyncio.get_running_loop().time() > deadline:
                raise AgentwatchError(f"after {_START:g} s, nothing listens on {self._address}")

    async def stop(self) -> int:
        """Such a server does not heed its input, and so ends by the relay's signal."""
        had_gone = self.gone.is_set()
        await super().stop()
        status = await self._process.stop(patience=0)
        return status if had_gone else 0

    async def _watch(self) -> None:
        await self._process.exited.wait()
        self._lose()

    async def _is_listening(self) -> bool:
        try:
            address = self._url.host, self._port()
            (await asyncio.to_thread(socket.create_connection, address, 1)).close()
        except PermissionError as error:
            raise AgentwatchError(
                f"cannot reach the server: {error.strerror}. {self._needed_grant()}"
            ) from None
        except OSError:
            return False
        return True


def _to_stderr(printed: bytes) -> None:
    """The relay's own output is for messages alone."""
    with contextlib.suppress(OSError):
        while printed:
            printed = printed[os.write(2, printed) :]
