"""A connection from the run, and who has written which of its bytes."""

import asyncio
import contextlib
import os
import socket
import time

from agentwatch.core.wire import Message
from agentwatch.daemon.network.egress.proxy.daemon_line import PATIENCE, DaemonLine
from agentwatch.daemon.network.egress.proxy.messages.refusal import RequestRefused
from agentwatch.daemon.network.egress.proxy.streams import MOST_HOARDED, TcpStream
from agentwatch.kernel.egress.progress import WriteProgress

_TCP_SAVED_SYN = 28
_IPV6_HEADER = 40
_QUICK_TRIES = 3
_LONGEST_PAUSE = 0.02
_COUNT_EVERY = 2.0  # seconds


class RunClient:
    def __init__(self, tcp: TcpStream, daemon: DaemonLine, progress: WriteProgress) -> None:
        self.tcp, self._daemon, self._progress = tcp, daemon, progress
        self._socket: list[int] = []  # its cookie and its SYN's sequence number
        self._ticket: Message = {}  # what the daemon has last allowed, and for whom
        self._cleared = 0  # up to here the bytes may be part of that
        self._turn = 0  # the kernel's number for that writer's turn, if it has not ended
        self._flow: Message | None = None
        self._counted = 0, 0
        self._timer: asyncio.TimerHandle | None = None

    async def introduce(self) -> Message:
        """Where it was going. Refused if the kernel did not lead it here from this run."""
        syn = self.tcp.transport.get_extra_info("socket").getsockopt(
            socket.IPPROTO_TCP, _TCP_SAVED_SYN, 512
        )
        if not syn:
            raise RequestRefused(503, "the kernel kept no SYN of this connection; try again")
        at = (syn[0] & 15) * 4 if syn[0] >> 4 == 4 else _IPV6_HEADER
        port, number = (int.from_bytes(syn[at + a : at + b], "big") for a, b in ((0, 2), (4, 8)))
        reply = await self._daemon.ask({"op": "open", "syn": number, "port": port})
        self._socket = [reply["cookie"], number]
        return reply

    async def ask(self, question: Message, start: int, end: int) -> Message:
        """About these bytes, once the kernel is certain who wrote them."""
        question = question | {"socket": self._socket, "span": [start, end]}
        tries, deadline = 0, time.monotonic() + PATIENCE
        while (reply := await self._daemon.ask(question)).get("again"):
            if self.tcp.is_paused:
                if not self.tcp.hoard():
                    most = MOST_HOARDED >> 20
                    raise RequestRefused(413, f"a request began in a write of over {most} MiB")
                tries, deadline = 0, time.monotonic() + PATIENCE
            elif time.monotonic() > deadline:
                raise RequestRefused(403, "the kernel cannot tell which call has sent this")
            tries += 1
            await asyncio.sleep(min(max(tries - _QUICK_TRIES, 0) / 1000, _LONGEST_PAUSE))
        self._take(reply)
        return reply

    def goes_on(self, turn: int, end: int, ticket: Message) -> bool:
        """Whether the bytes up to `end` are of that turn. They then count for the ticket."""
        if turn != self._turn or not (end <= self._cleared or self._catches_up(end)):
            return False
        self._ticket = ticket
        return True

    def _catches_up(self, end: int) -> bool:
        cookie, syn = self._socket
        for _ in range(_QUICK_TRIES if self._turn else 0):
            settled = self._progress.settled(cookie, syn, self._turn, self._cleared)
            if settled is None:
                break
            self._cleared = settled
            if end <= settled:
                return True
            os.sched_yield()  # this process may have taken the CPU from the writer
        return False

    async def clear(self, end: int, is_last: bool) -> None:
        """Raises unless the bytes up to `end` may be part of what was allowed.

        A write that blocks has no known writer until the proxy has passed its bytes on. So all
        but the last piece may then go ahead of their check.
        """
        if end <= self._cleared or self._catches_up(end):
            return
        question = {"op": "more", "ticket": self._ticket}
        if not is_last:
            span = {"socket": self._socket, "span": [self._cleared, end]}
            reply = await self._daemon.ask(question | span)
            self._take(reply)
            if not reply.get("again") or self.tcp.is_paused or await self._fills_up():
                return
        await self.ask(question, self._cleared, end)

    def close(self) -> None:
        self._count()
        if self._timer:
            self._timer.cancel()
        if self._socket:
            self._daemon.tell({"op": "closed", "socket": self._socket})
        self.tcp.close()

    async def linger(self, seconds: float) -> None:
        """Closing on unread bytes would reset the connection, and so lose the reply."""
        with contextlib.suppress(OSError), self.tcp.within(seconds):
            deadline = time.monotonic() + seconds
            while await self.tcp.read() and time.monotonic() < deadline:
                pass

    async def _fills_up(self) -> bool:
        await asyncio.sleep(0.001)
        return self.tcp.is_paused

    def _take(self, reply: Message) -> None:
        self._ticket = reply.get("ticket", self._ticket)
        if "cleared" in reply:
            self._cleared, self._turn = reply["cleared"], reply["turn"]
        if (flow := reply.get("flow")) and (not self._flow or self._flow["of"] != flow):
            is_first = not self._flow or self._flow["of"]["host"] != flow["host"]
            if self._flow:
                self._count(reply["from"])
            identity = int.from_bytes(os.urandom(7), "big")
            self._flow = {"of": flow, "flow": identity, "first": time.time_ns(), "opens": is_first}
            self._flow |= {"sent": 0, "received": 0, "last_sent": None}
            if not self._timer:
                self._tick()

    def _tick(self) -> None:
        self._count()
        self._timer = asyncio.get_running_loop().call_later(_COUNT_EVERY, self._tick)

    def _count(self, until: int | None = None) -> None:
        """The kernel cannot count for a client that names its destination to a proxy."""
        now = max(self._counted[0], self._cleared if until is None else until), self.tcp.sent
        if until is None:
            now = max(now[0], self.tcp.position), now[1]
        now = min(now[0], self.tcp.received), now[1]
        if self._flow and now != self._counted:
            self._flow["sent"] += now[0] - self._counted[0]
            self._flow["received"] += now[1] - self._counted[1]
            if now[0] > self._counted[0]:
                self._flow["last_sent"] = time.time_ns()
            self._counted = now
            self._daemon.tell({"op": "count", **self._flow})
