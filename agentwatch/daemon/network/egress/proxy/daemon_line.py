"""The proxy's line to the daemon. A new daemon calls again, and the proxy goes on with that one."""

import asyncio
import collections
import json
from collections.abc import Callable
from typing import cast

from agentwatch.core import wire
from agentwatch.core.wire import Message
from agentwatch.daemon.network.egress.proxy.messages.refusal import RequestRefused

PATIENCE = 5.0  # seconds, as for a call
_SOON = 0.02  # seconds
_NOTES_KEPT = 1 << 14


class DaemonLine:
    def __init__(self, on_greeting: Callable[[Message], None]) -> None:
        self._on_greeting, self._loop = on_greeting, asyncio.get_running_loop()
        self._current: asyncio.Transport | None = None
        # Questions in the order of their answers, and what waits for a daemon.
        self._asked: collections.deque[tuple[bytes, asyncio.Future[Message]]] = collections.deque()
        self._notes: collections.deque[bytes] = collections.deque(maxlen=_NOTES_KEPT)
        self._soon: dict[int, Message] = {}

    def tell_soon(self, key: int, message: Message) -> None:
        """Together with others, and in place of one with the same key that still waits."""
        if not self._soon:
            self._loop.call_later(_SOON, self.flush)
        self._soon[key] = message

    def flush(self) -> None:
        data = [wire.framed(message) for message in self._soon.values()]
        self._soon.clear()
        if not self._current:
            self._notes += data
        elif data:
            self._current.write(b"".join(data))

    @property
    def is_up(self) -> bool:
        return bool(self._current and not self._current.get_write_buffer_size())

    async def ask(self, message: Message) -> Message:
        self.flush()
        answer, data = self._loop.create_future(), wire.framed(message)
        if self._current:
            self._current.write(data)
        while not self._current and self._asked and self._asked[0][1].done():
            self._asked.popleft()
        self._asked.append((data, answer))
        timer = self._loop.call_later(PATIENCE, _give_up, answer)
        try:
            reply: Message = await answer
        finally:
            timer.cancel()
        if "refusal" in reply:
            raise RequestRefused(*reply["refusal"])
        return reply

    def tell(self, message: Message) -> None:
        if self._current:
            self._current.write(wire.framed(message))
        else:
            self._notes.append(wire.framed(message))

    def protocol(self) -> asyncio.Protocol:
        return _DaemonVisit(self)

    def heard(self, transport: asyncio.Transport, message: Message) -> None:
        if "greeting" in message:
            self._on_greeting(message["greeting"])
            self._current = transport
            self._asked = collections.deque(each for each in self._asked if not each[1].done())
            transport.writelines([*self._notes, *(data for data, _ in self._asked)])
            self._notes.clear()
        elif transport is self._current and not (answer := self._asked.popleft()[1]).done():
            answer.set_result(message)

    def lost(self, transport: asyncio.Transport) -> None:
        if transport is self._current:
            self._current = None


class _DaemonVisit(asyncio.Protocol):
    def __init__(self, line: DaemonLine) -> None:
        self._line, self._data = line, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._data += data
        while len(self._data) >= (end := 4 + int.from_bytes(self._data[:4], "big")):
            body, self._data = self._data[4:end], self._data[end:]
            self._line.heard(self._transport, json.loads(body))

    def connection_lost(self, exc: Exception | None) -> None:
        self._line.lost(self._transport)


def _give_up(answer: "asyncio.Future[Message]") -> None:
    if not answer.done():
        answer.set_result({"refusal": [503, "the daemon does not answer; see `agentwatch status`"]})
