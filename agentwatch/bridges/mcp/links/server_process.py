"""A server that the relay starts, and the link to it over its stdio."""

import asyncio
import contextlib
import logging
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from typing import cast

from agentwatch.bridges.jsontext import Json
from agentwatch.bridges.mcp import framing
from agentwatch.bridges.mcp.links.link import Reply, ServerLink
from agentwatch.bridges.mcp.waiting import GRACE, within
from agentwatch.core import tag
from agentwatch.core.errors import AgentwatchError

_SERVER_MARK = tag.from_token(0xFFFFFFFF, 0)
_LAUNCHERS = ("uvx", "uv", "npx", "npm")

log = logging.getLogger(__name__)


class ServerProcess(asyncio.SubprocessProtocol):
    """`output` gets what it prints, and then an empty chunk."""

    def __init__(self, command: Sequence[str], output: Callable[[bytes], None]) -> None:
        self.exited = asyncio.Event()
        self._command = command
        self._name = os.path.basename(command[0])
        self._has_printed = False
        self._output = output
        self._transport: asyncio.SubprocessTransport
        self._input: asyncio.WriteTransport

    async def start(self) -> int:
        """Gives its pid."""
        try:
            # The mark lets the daemon lend each call's tag to the process and its descendants.
            self._transport, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                *self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=None,
                preexec_fn=lambda: tag.apply(_SERVER_MARK),
            )
        except OSError as error:
            raise AgentwatchError(
                f"cannot start the server {self._command[0]}: {error.strerror}. "
                "It must exist, and the policy's `orchestrator` scope must allow its exec"
            ) from None
        self._input = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        return self._transport.get_pid()

    def write(self, data: bytes) -> None:
        if not self._input.is_closing():  # a server that has gone is noticed where its output ends
            self._input.write(data)

    async def stop(self, patience: float = GRACE) -> int:
        """As the protocol asks: close its input, then SIGTERM, then SIGKILL. The exit status."""
        self._input.close()
        is_by_itself = True
        for seconds, number in ((patience, signal.SIGTERM), (GRACE, signal.SIGKILL)):
            if not await within(seconds, self.exited):
                is_by_itself = False
                with contextlib.suppress(ProcessLookupError):
                    self._transport.send_signal(number)
        await self.exited.wait()
        status = self._transport.get_returncode() or 0
        if status and is_by_itself and not self._has_printed and self._name in _LAUNCHERS:
            log.warning(
                "%s ended before its server started. If the run lists a breach, add builtin:mcp"
                " to the policy's `extends`, or your mirror to the orchestrator's `connect`",
                self._name,
            )
        return 128 - status if status < 0 else status

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._has_printed = True
        self._output(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._output(b"")

    def process_exited(self) -> None:
        self.exited.set()


class StdioLink(ServerLink):
    def __init__(self, command: Sequence[str], unasked: Callable[[Json], None]) -> None:
        super().__init__(unasked)
        self._process = ServerProcess(command, self._read)
        self._lines = framing.LineFrames()

    async def start(self) -> None:
        self.pid = await self._process.start()

    async def stop(self) -> int:
        status = await self._process.stop()
        await within(GRACE, self.gone)  # a child of its own may keep its output open
        self._lose()
        return status

    def _send(self, message: Json, reply: Reply | None) -> None:
        self._process.write(framing.encode(message))

    def _read(self, chunk: bytes) -> None:
        for frame in self._lines.feed(chunk):
            self._receive(frame)
        if not chunk:
            self._lose()
