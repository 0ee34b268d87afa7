"""Between an MCP client and its server. Requests that make the server work take turns.

A syscall does not say which request it serves, so only one at a time can be attributed exactly.
"""

import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import IO, Any

from agentwatch.bridges.jsontext import Json
from agentwatch.bridges.mcp import rpc
from agentwatch.bridges.mcp.catalog import Catalog
from agentwatch.bridges.mcp.server_process import Server
from agentwatch.bridges.mcp.tool_calls import RelayedCalls
from agentwatch.core.errors import Blocked

MAX_OPEN = 256

# The rest pass at once: a client may need them in order to answer the server during a call.
_TAKE_TURNS = ("tools/call", "resources/read", "prompts/get", "completion/complete")
_HANDSHAKE = ("initialize", "notifications/initialized")

_TICK = 0.1
_GRACE = 2.0  # for a server to wind down a cancelled request
_LAST_WORK = 60.0  # for the requests in hand, after the client has closed its side
_OWN_REQUEST = 30.0
_MAX_PAGES = 100

log = logging.getLogger(__name__)


class Relay:
    def __init__(self, command: Sequence[str], client: IO[bytes], role: str | None) -> None:
        self._command = command
        self._client = rpc.Output(client)
        self._calls = RelayedCalls(role)
        self._catalog = Catalog()
        self._turns: queue.SimpleQueue[Json | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._give_up: dict[Any, float | None] = {}  # for each request in line: when, if cancelled
        self._passed: dict[Any, str] = {}  # the method of each other request that is open
        self._handshake: dict[str, Json] = {}
        self._closing = float("inf")
        self._server = Server(command, self._from_server)

    def serve(self, requests: IO[bytes]) -> int:
        """Until the client or the server ends. Returns the server's exit status."""
        threading.Thread(target=self._read, args=(requests,), daemon=True).start()
        try:
            while not self._server.gone.is_set():
                try:
                    request = self._turns.get(timeout=_TICK)
                except queue.Empty:
                    continue
                if request is None:
                    break
                self._take_turn(request)
        finally:
            status = self._server.stop()
        with self._lock:
            unanswered = [*self._give_up, *self._passed]
        for request_id in unanswered:
            self._client.send(_no_reply(request_id))
        return status

    def _read(self, requests: IO[bytes]) -> None:
        try:
            for line in rpc.lines(requests):
                try:
                    message = rpc.parse(line)
                    rpc.check(message)
                    self._from_client(message)
                except rpc.Invalid as invalid:
                    self._client.send(invalid.reply)
        finally:
            self._closing = time.monotonic() + _LAST_WORK
            self._turns.put(None)

    def _from_client(self, message: Json) -> None:
        method, request_id = message.get("method"), message.get("id")
        with self._lock:
            if method and (request_id in self._give_up or request_id in self._passed):
                raise rpc.Invalid(rpc.INVALID_REQUEST, "a request reuses the id of an open one")
            is_request = method and request_id is not None
            if is_request and len(self._give_up) + len(self._passed) >= MAX_OPEN:
                full = f"{MAX_OPEN} requests are open already, which is the limit"
                raise rpc.Invalid(rpc.INTERNAL_ERROR, full, request_id)
            if is_request and method in _TAKE_TURNS:
                self._give_up[request_id] = None
                self._turns.put(message)
                return
            if is_request:
                self._passed[request_id] = message["method"]
            cancelled = rpc.inner(message, "params").get("requestId")
            if method == "notifications/cancelled" and isinstance(cancelled, str | int):
                self._passed.pop(cancelled, None)
                if cancelled in self._give_up:
                    self._give_up[cancelled] = time.monotonic() + _GRACE
            if method in _HANDSHAKE:
                self._handshake[method] = message
            server = self._server
        server.input.send(message)

    def _from_server(self, message: Json) -> None:
        request_id = message.get("id")
        if message.get("method") == "notifications/tools/list_changed":
            self._catalog.stale = True
        if request_id is not None and ("result" in message or "error" in message):
            with self._lock:
                method = self._passed.pop(request_id, None)
            if method is None:
                return  # a call is answered only once it has ended and its result is recorded
            if method == "tools/list":
                self._catalog.see(rpc.inner(message, "result"))
        self._client.send(message)

    def _take_turn(self, request: Json) -> None:
        request_id, reply = request["id"], None
        if not self._cancelled(request_id):
            is_call = request["method"] == "tools/call"
            reply = self._call(request) if is_call else self._forward(request)
        with self._lock:
            cancelled = self._give_up.pop(request_id) is not None
        if reply or not cancelled:
            self._client.send(reply or _no_reply(request_id))

    def _call(self, request: Json) -> Json | None:
        if self._catalog.stale:
            self._list_tools(request)
        entry = self._catalog.get(request["params"]["name"])
        try:
            call = self._calls.begin(
                request, self._server.pid, entry, lambda: self._cancelled(request["id"])
            )
        except Blocked as blocked:
            return rpc.tool_error(request["id"], str(blocked))
        reply = None
        try:
            reply = self._forward(call.request)
        finally:
            ended = self._calls.end(call, reply)
        if ended.killed and self._server.gone.wait(_TICK):
            self._restart()
        return ended.reply

    def _cancelled(self, request_id: Any) -> bool:
        return self._give_up[request_id] is not None or time.monotonic() > self._closing

    def _forward(self, request: Json) -> Json | None:
        return self._ask(request, lambda: self._give_up[request["id"]] or self._closing)

    def _ask(self, request: Json, deadline: Callable[[], float]) -> Json | None:
        slot = self._server.request(request)
        while time.monotonic() < deadline():
            try:
                return slot.get(timeout=_TICK)
            except queue.Empty:
                continue
        self._server.abandon(request["id"])
        return None

    def _own_request(self, method: str, params: Any) -> Json:
        request_id, deadline = "agentwatch-" + os.urandom(8).hex(), time.monotonic() + _OWN_REQUEST
        request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        return rpc.inner(self._ask(request, lambda: deadline) or {}, "result")

    def _list_tools(self, call: Json) -> None:
        """Also waits out the server's start, which must not be charged to its first call."""
        self._catalog.stale = False
        # Since protocol 2026-07-28 each request says for itself which version it speaks.
        meta = rpc.inner(call["params"], "_meta").items()
        own = {key: value for key, value in meta if key.startswith("io.modelcontextprotocol/")}
        params: Json = {"_meta": own} if own else {}
        for _ in range(_MAX_PAGES):
            listing = self._own_request("tools/list", params)
            self._catalog.see(listing)
            if not listing.get("nextCursor"):
                return
            params = {**params, "cursor": listing["nextCursor"]}

    def _restart(self) -> None:
        """One breach should not cost the agent all of the server's tools."""
        log.warning("the server was killed for a breach; starting it again")
        self._server.stop()
        with self._lock:
            self._server = Server(self._command, self._from_server)
            lost, self._passed = self._passed, {}
        for request_id in lost:
            self._client.send(_no_reply(request_id))
        self._catalog.stale = True
        if "initialize" in self._handshake:
            self._own_request("initialize", self._handshake["initialize"].get("params"))
        if "notifications/initialized" in self._handshake:
            self._server.input.send(self._handshake["notifications/initialized"])


def _no_reply(request_id: Any) -> Json:
    return rpc.error(request_id, rpc.INTERNAL_ERROR, "the server ended without answering")
