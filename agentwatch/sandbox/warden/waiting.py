"""Holds that wait for a person, under `on_ungranted: ask`. The daemon keeps the queue."""

import contextlib
import errno
import os
import queue
import select
import socket
import time
from typing import NamedTuple, NoReturn

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError
from agentwatch.sandbox.warden.holds.task import HeldTask
from agentwatch.sandbox.warden.notifications import ERESTARTSYS, Hold, SeccompListener

_POLL = 0.05
_DAEMON_WAIT = 5.0  # then nobody can be asked, and the action is refused


class Plea(NamedTuple):
    op: int
    call: int
    paths: tuple[bytes, ...]


class PleaAnswer(NamedTuple):
    plea: Plea
    approved: bool


class _Parked:
    def __init__(self, hold: Hold, plea: Plea) -> None:
        self.hold, self.plea = hold, plea
        self.signalled = False  # at the last look


class WaitingRoom:
    """`serve` is for a thread that is still root, in the machine's mounts."""

    def __init__(self, listener: SeccompListener, proc: int, daemon: str, run: str) -> None:
        self._listener, self._proc, self._daemon, self._run = listener, proc, daemon, run
        self._socket: socket.socket | None = None
        self._arrivals = queue.SimpleQueue[_Parked]()
        self.answered = queue.SimpleQueue[tuple[Hold, PleaAnswer]]()

    def add(self, hold: Hold, plea: Plea) -> None:
        self._arrivals.put(_Parked(hold, plea))

    def serve(self) -> NoReturn:
        parked: list[_Parked] = []
        heard = time.monotonic()
        while True:
            if not parked:
                parked, heard = [self._arrivals.get()], time.monotonic()
            while not self._arrivals.empty():
                parked.append(self._arrivals.get())
            answers = self._ask(parked)
            if answers is not None:
                heard = time.monotonic()
            else:
                given_up = time.monotonic() - heard > _DAEMON_WAIT
                answers = [False if given_up else None] * len(parked)
            for each, answer in zip(list(parked), answers, strict=True):
                if answer is not None:
                    self.answered.put((each.hold, PleaAnswer(each.plea, answer)))
                if answer is not None or self._leaves(each):
                    parked.remove(each)
            if parked:
                with contextlib.suppress(queue.Empty):
                    parked.append(self._arrivals.get(timeout=_POLL))

    def _ask(self, parked: list[_Parked]) -> list[bool | None] | None:
        """For each, whether it is approved, or None while it waits. None if no daemon answers."""
        actions = [
            {
                "hold": each.hold.id,
                "tid": each.hold.tid,
                "op": each.plea.op,
                "call": each.plea.call,
                "paths": list(map(os.fsdecode, each.plea.paths)),
                "program": self._program(each.hold.tid),
            }
            for each in parked
        ]
        try:
            if self._socket is None:
                self._socket = wire.connect(self._daemon)
                self._socket.settimeout(_DAEMON_WAIT)
            wire.send(self._socket, {"op": "ask", "run": self._run, "actions": actions})
            self._await_reply(self._socket, parked)
            return list(wire.receive(self._socket)["answers"])
        except (AgentwatchError, OSError, KeyError):
            if self._socket:
                self._socket.close()
            self._socket = None
            return None

    def _await_reply(self, daemon: socket.socket, parked: list[_Parked]) -> None:
        """A daemon that is slow, or stuck, must not keep Ctrl-C waiting."""
        readable, deadline = select.poll(), time.monotonic() + _DAEMON_WAIT
        readable.register(daemon, select.POLLIN)
        while not readable.poll(4 * _POLL * 1000):
            if time.monotonic() > deadline:
                raise TimeoutError
            for each in parked:
                self._leaves(each)

    def _program(self, tid: int) -> str | None:
        try:
            return os.readlink(f"{tid}/exe", dir_fd=self._proc)
        except OSError:
            return None

    def _leaves(self, parked: _Parked) -> bool:
        """A held task cannot act on a signal, so one that has a signal is let go. It asks again."""
        with contextlib.suppress(OSError, KeyError):
            error = self._interruption(parked)
            if error:
                self._listener.answer(parked.hold, error=error)
        return not self._listener.still_waits(parked.hold)

    def _interruption(self, parked: _Parked) -> int:
        """ERESTARTSYS only if the kernel has surely flagged this very thread: to any other it
        would reach the program as an errno."""
        with contextlib.closing(HeldTask(parked.hold.tid, self._proc)) as task:
            own, shared, blocked = (
                int(task.status[key][0], 16) for key in ("SigPnd", "ShdPnd", "SigBlk")
            )
            if own & ~blocked or task.is_stopping():
                return ERESTARTSYS
            # Any thread may take a signal for the process. One that is still there was ours.
            stuck = parked.signalled
            parked.signalled = bool(shared & ~blocked)
            if not parked.signalled or not (stuck or len(task.threads()) == 1):
                return 0
            return ERESTARTSYS if task.tid == task.pid else errno.EINTR
