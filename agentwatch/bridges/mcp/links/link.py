"""The relay's end of a connection to a server, whatever carries it."""

import abc
import asyncio
import logging
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from agentwatch.bridges.jsontext import Json
from agentwatch.bridges.mcp import rpc
from agentwatch.bridges.mcp.framing import Frame

Reply = asyncio.Future[Json | None]  # None if the server goes first. Cancel it to stop waiting.

_HANDSHAKE = ("initialize", "notifications/initialized")

log = logging.getLogger(__name__)


class Awaited(NamedTuple):
    request: Json
    reply: Reply


class ServerLink(abc.ABC):
    """`unasked` gets the server's own requests and notifications."""

    def __init__(self, unasked: Callable[[Json], None]) -> None:
        self.pid = 0  # of the server, if it is a process of this run
        self.gone = asyncio.Event()
        self.handshake: dict[str, Json] = {}  # the client's messages, by method
        self._unasked = unasked
        self._awaited: dict[Any, Awaited] = {}

    @abc.abstractmethod
    async def start(self) -> None:
        """Raises AgentwatchError."""

    async def ready(self) -> None:
        """Returns once messages can be sent, or the server has gone. Raises AgentwatchError."""
        return

    @abc.abstractmethod
    async def stop(self) -> int:
        """Gives the exit status."""

    @abc.abstractmethod
    def _send(self, message: Json, reply: Reply | None) -> None: ...

    def request(self, message: Json) -> Reply:
        reply = self._expect(message)
        if not reply.done():
            self._note(message)
            self._send(message, reply)
        return reply

    def ask(self, method: str, params: Any) -> Reply:
        """A request of the relay's own."""
        return self.request(own_request(method, params))

    def tell(self, message: Json) -> None:
        """A notification, or the reply to a request of the server's."""
        if not self.gone.is_set():
            self._note(message)
            self._send(message, None)

    def _note(self, message: Json) -> None:
        if message.get("method") in _HANDSHAKE:
            self.handshake[message["method"]] = message

    def _expect(self, request: Json) -> Reply:
        awaited = Awaited(request, asyncio.get_running_loop().create_future())

        def forget(_: Reply) -> None:
            if self._awaited.get(request["id"]) is awaited:
                del self._awaited[request["id"]]

        if self.gone.is_set():
            awaited.reply.set_result(None)
        self._awaited[request["id"]] = awaited
        awaited.reply.add_done_callback(forget)
        return awaited.reply

    def _receive(self, frame: Frame) -> None:
        try:
            message = frame.parse()
        except rpc.Invalid as invalid:
            self._refuse(invalid)
            return
        if "method" in message or message.get("id") is None:
            if "result" not in message:
                self._unasked(message)
        else:
            self._answer(message["id"], message)

    def _refuse(self, invalid: rpc.Invalid) -> None:
        """Whoever waits for the message, or for an answer to it, gets an error."""
        log.warning("from the server, %s", invalid)
        if not invalid.is_reply:
            if invalid.request_id is not None:
                self.tell(invalid.reply)
        elif invalid.request_id is not None:
            self._answer(invalid.request_id, invalid.reply)
        else:
            self._answer_unnamed(invalid.reply)

    def _answer_unnamed(self, error: Json) -> None:
        """A broken reply with no id fails the request whose turn it is, lest it hold up all."""
        for request_id, awaited in list(self._awaited.items()):
            if self.pid and awaited.request["method"] in rpc.TAKE_TURNS:
                self._answer(request_id, {**error, "id": request_id})

    def _answer(self, request_id: Any, reply: Json | None) -> None:
        awaited = self._awaited.get(request_id)
        if awaited and not awaited.reply.done():
            awaited.reply.set_result(reply)

    def _lose(self) -> None:
        self.gone.set()
        for request_id in list(self._awaited):
            self._answer(request_id, None)


def own_request(method: str, params: Any) -> Json:
    request_id = "agentwatch-" + os.urandom(8).hex()
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
