"""Between an MCP client and its server. Requests that make the server work take turns.

A syscall does not say which request it serves, so only one at a time can be attributed exactly.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from agentwatch.bridges.jsontext import Json
from agentwatch.bridges.mcp import rpc
from agentwatch.bridges.mcp.catalog import Catalog
from agentwatch.bridges.mcp.framing import Frame
from agentwatch.bridges.mcp.links.link import Reply, ServerLink
from agentwatch.bridges.mcp.retries import Retries, needs_input
from agentwatch.bridges.mcp.tasks import FollowedTask, KnownTasks
from agentwatch.bridges.mcp.tool_calls import Ended, Opened, RelayedCalls
from agentwatch.bridges.mcp.waiting import GRACE, Jobs, unless, within
from agentwatch.core.errors import AgentwatchError, Blocked
from agentwatch.core.party import NOBODY, Party

MAX_OPEN = 256

Connect = Callable[[Callable[[Json], None]], ServerLink]

_LAST_WORK = 60.0  # seconds for the requests in hand, after the client has closed its side
_RESTART = 60.0  # for a new server to answer the handshake
_MOMENT = 0.1
_MAX_PAGES = 100

log = logging.getLogger(__name__)


@dataclass
class OpenRequest:
    message: Json
    is_sent: bool = False
    cancelled: asyncio.Event = field(default_factory=asyncio.Event)
    answered: asyncio.Event = field(default_factory=asyncio.Event)


class Relay:
    def __init__(
        self,
        connect: Connect,
        send: Callable[[Json], None],
        role: str | None,
        party: Party = NOBODY,
    ) -> None:
        self.done = asyncio.Event()  # set it to end the relay
        self._connect = connect
        self._send = send
        self._calls = RelayedCalls(role, party)
        self._catalog = Catalog()
        self._retries = Retries(lambda call: self._jobs.start(self._abandon(call)))
        self._tasks = KnownTasks()
        self._jobs = Jobs(self.done.set)  # after a fault, the server may still hold a grant
        self._turn = asyncio.Lock()
        self._listing = asyncio.Lock()
        self._open: dict[Any, OpenRequest] = {}
        self._server = connect(self._from_server)

    async def serve(self, frames: AsyncIterator[Frame]) -> int:
        """Until the client or the server ends. Returns the server's exit status."""
        await self._server.start()
        try:
            await unless(self.done, self._watch_both(frames))
        finally:
            self.done.set()
            status = await self._server.stop()
        for request in list(self._open.values()):
            if not request.is_sent:
                self._answer(request, None)
                request.cancelled.set()
        self._retries.give_up_all()
        await self._jobs.finish(2 * GRACE)
        return status

    async def _watch_both(self, frames: AsyncIterator[Frame]) -> None:
        await self._server.ready()
        ends = [asyncio.ensure_future(each) for each in (self._read(frames), self._outlive())]
        try:
            ended, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()
        finally:
            for each in ends:
                each.cancel()

    async def _outlive(self) -> None:
        """Returns when the server has gone for good."""
        while True:
            await self._server.gone.wait()
            async with self._turn:  # whoever has it may start the server again
                if self._server.gone.is_set():
                    return

    async def _read(self, frames: AsyncIterator[Frame]) -> None:
        async for frame in frames:
            try:
                self._from_client(frame.parse())
            except rpc.Invalid as invalid:
                if invalid.is_reply and invalid.request_id is not None:
                    self._server.tell(invalid.reply)
                else:
                    self._send(invalid.reply)
        deadline = asyncio.get_running_loop().time() + _LAST_WORK
        for request in list(self._open.values()):
            if request.message["method"] != "subscriptions/listen":
                await within(deadline - asyncio.get_running_loop().time(), request.answered)

    def _from_client(self, message: Json) -> None:
        method, request_id = message.get("method"), message.get("id")
        if method == "tools/call":
            rpc.check_call(message)
        if method == "notifications/cancelled":
            self._cancel(message)
        elif method is None or request_id is None:
            self._server.tell(message)
        elif request_id in self._open:
            raise rpc.Invalid(rpc.INVALID_REQUEST, "a request reuses the id of an open one")
        elif len(self._open) >= MAX_OPEN:
            full = f"{MAX_OPEN} requests are open already, which is the limit"
            raise rpc.Invalid(rpc.INTERNAL_ERROR, full, request_id)
        else:
            self._admit(OpenRequest(message))

    def _admit(self, request: OpenRequest) -> None:
        message = request.message
        self._open[message["id"]] = request
        task = self._tasks.about(message)
        if message["method"] in rpc.TAKE_TURNS:
            self._jobs.start(self._take_turn(request))
        elif task and (stored := task.stored(message)):
            self._answer(request, stored)
        else:
            self._jobs.start(self._pass(request, self._forward(request, message), task))

    def _cancel(self, notification: Json) -> None:
        request_id = rpc.inner(notification, "params").get("requestId")
        request = self._open.get(request_id) if isinstance(request_id, str | int) else None
        if request:
            request.cancelled.set()
            if request.is_sent:
                self._server.tell(notification)

    def _from_server(self, message: Json) -> None:
        if message.get("method") == "notifications/tools/list_changed":
            self._catalog.stale = True
        task = self._tasks.about(message)
        if task and "id" not in message and task.holds_back(message):
            self._jobs.start(self._send_later(task.released(message)))
        else:
            self._send(message)

    async def _send_later(self, message: Awaitable[Json]) -> None:
        self._send(await message)

    def _forward(self, request: OpenRequest, message: Json) -> Reply:
        request.is_sent = True
        return self._server.request(message)

    def _answer(self, request: OpenRequest, reply: Json | None) -> None:
        if not request.answered.is_set():
            request.answered.set()
            del self._open[request.message["id"]]
            if not request.cancelled.is_set():
                self._send(reply or rpc.no_reply(request.message["id"]))

    async def _pass(self, request: OpenRequest, asked: Reply, task: FollowedTask | None) -> None:
        reply = await unless(request.cancelled, asked)
        if task and not request.cancelled.is_set():
            reply = await unless(request.cancelled, task.screened(request.message, reply))
        if reply and request.message["method"] == "tools/list":
            self._catalog.see(rpc.inner(reply, "result"))
        self._answer(request, reply)

    async def _take_turn(self, request: OpenRequest) -> None:
        reply = None
        # The kernel sees nothing of a server elsewhere, so there no request need wait.
        turn = self._turn if self._server.pid else asyncio.Lock()
        try:
            async with turn:
                if request.cancelled.is_set() or self._server.gone.is_set():
                    return
                if request.message["method"] == "tools/call":
                    reply = await self._call(request)
                else:
                    asked = self._forward(request, request.message)
                    reply = await unless(request.cancelled, asked, GRACE)
        finally:
            self._answer(request, reply)

    async def _call(self, request: OpenRequest) -> Json | None:
        message, server = request.message, self._server
        try:
            call = await self._resume(message) or await self._begin(request)
        except Blocked as blocked:
            return _refusal(message, str(blocked))
        if call is None:
            return None
        asked = self._forward(request, call.for_the_server())
        reply = await unless(request.cancelled, asked, GRACE)
        if reply and needs_input(reply):
            if not request.cancelled.is_set() and await self._calls.pause(call, reply):
                self._retries.expect(call, reply)
                return reply
            lost = "the call asks for input, and cannot be kept open: is the daemon down?"
            cut = rpc.error(message["id"], rpc.INTERNAL_ERROR, lost)
            reply = None if request.cancelled.is_set() else cut
        if rpc.inner(reply or {}, "error").get("code") == rpc.HEADER_MISMATCH:
            self._catalog.stale = True
        if reply and (task := FollowedTask.of(message, reply)):
            self._tasks.add(task)
            if request.cancelled.is_set():
                task.cancel(server)
            self._answer(request, task.handle(reply))
            reply = await task.follow(server)
            ended = await self._calls.end(call, reply)
            task.settle(ended.reply)
        else:
            ended = await self._calls.end(call, reply)
        await self._recover(ended, reply)
        return ended.reply

    async def _resume(self, message: Json) -> Opened | None:
        """If a retry cannot go on as the call that it was, it is judged afresh."""
        call = self._retries.take(message)
        if call and not await self._calls.lend(call, self._server.pid):
            await self._abandon(call)
            return None
        return call

    async def _begin(self, request: OpenRequest) -> Opened | None:
        await unless(request.cancelled, self._list_tools(request.message))
        if request.cancelled.is_set() or self._server.gone.is_set():
            return None
        entry = self._catalog.get(request.message["params"]["name"])
        return await self._calls.begin(request.message, self._server.pid, entry, request.cancelled)

    async def _abandon(self, call: Opened) -> None:
        await self._calls.end(call, None)

    async def _list_tools(self, call: Json) -> None:
        """Also waits out the server's start, which must not be charged to its first call."""
        async with self._listing:
            if not self._catalog.stale:
                return
            self._catalog.stale, is_listed = False, False
            params = rpc.envelope(call)
            try:
                for _ in range(_MAX_PAGES):
                    listing = rpc.inner(
                        await self._server.ask("tools/list", params) or {}, "result"
                    )
                    self._catalog.see(listing)
                    if not listing.get("nextCursor"):
                        break
                    params = {**params, "cursor": listing["nextCursor"]}
                is_listed = bool(listing)
            finally:
                self._catalog.stale |= not is_listed

    async def _recover(self, ended: Ended, reply: Json | None) -> None:
        """One breach should not cost the agent all of the server's tools."""
        old = self._server
        # A launcher such as npx takes a while to follow the server that it started.
        patience = _MOMENT if reply and "result" in reply else GRACE
        if not ended.killed or not await within(patience, old.gone) or self.done.is_set():
            return
        log.warning("the server was killed for a breach; starting it again")
        await old.stop()
        server = self._connect(self._from_server)
        try:
            await server.start()
            await server.ready()
        except AgentwatchError as error:
            log.warning("%s", error)
            if server.pid:
                await server.stop()
            return
        self._server, self._catalog.stale = server, True
        if hello := old.handshake.get("initialize"):
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(server.ask("initialize", hello.get("params")), _RESTART)
        if initialized := old.handshake.get("notifications/initialized"):
            server.tell(initialized)


def _refusal(request: Json, reason: str) -> Json:
    if request["params"].get("task") is None:
        return rpc.tool_error(request, reason)
    # A client that asked for a task takes no other result.
    return rpc.error(request["id"], rpc.INVALID_PARAMS, reason)
