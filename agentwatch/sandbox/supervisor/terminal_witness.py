"""A member of the run's process group that tells init what the terminal sends to that group.

Init cannot join the group itself: a dying process 1 waits until every other number in its
namespace is free, and would wait for ever for the number of its own group.
"""

import contextlib
import os
import select
import signal
import socket
from typing import NoReturn

from agentwatch.core.linux.signalfd import SignalQueue

_FROM_TERMINAL = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_MARK = b"\0"
_PATIENCE = 0.5  # the agent can stop the listener


class TerminalWitness:
    def __init__(self, group: int) -> None:
        self._socket, other = socket.socketpair()
        self._socket.settimeout(_PATIENCE)
        self.alive = True
        pid = os.fork()
        if pid == 0:
            _listen(other)
        other.close()
        with contextlib.suppress(OSError):
            os.setpgid(pid, group)

    def fileno(self) -> int:
        return self._socket.fileno()

    def take(self) -> list[int]:
        """The signals that the kernel has sent up to this moment."""
        heard = b""
        with contextlib.suppress(OSError):
            self.alive = False
            self._socket.send(_MARK, socket.MSG_NOSIGNAL)
            self.alive = True
            while _MARK not in heard and (part := self._socket.recv(256)):
                heard += part
        return [number for number in heard if number]


def _listen(init: socket.socket) -> NoReturn:
    try:
        os.closerange(0, init.fileno())
        os.closerange(init.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        signals = SignalQueue(_FROM_TERMINAL)
        while True:
            ready = select.select([init.fileno(), signals.fileno()], [], [])[0]
            heard = bytes(each.signal for each in signals.take() if each.by_kernel)
            init.sendall(heard + (init.recv(1) if init.fileno() in ready else b""))
    finally:
        os._exit(0)
