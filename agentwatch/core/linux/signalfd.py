"""Signals as data on a descriptor, with where each came from."""

import os
import signal
import struct
from collections.abc import Iterable
from typing import NamedTuple

from agentwatch.core.linux.syscalls import syscall

_SI_KERNEL = 0x80
_RECORD = struct.Struct("IiiI112x")


class Delivery(NamedTuple):
    signal: int
    sender: int  # a pid
    by_kernel: bool  # as a terminal's signals are; no process can forge that


class SignalQueue:
    """Blocks the signals, and queues them here instead."""

    def __init__(self, signals: Iterable[int]) -> None:
        wanted = set(signals)
        self.earlier_mask = signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        mask = struct.pack("Q", sum(1 << number - 1 for number in wanted))
        self._fd = syscall("signalfd4", -1, mask, len(mask), os.O_CLOEXEC | os.O_NONBLOCK)

    def fileno(self) -> int:
        return self._fd

    def take(self) -> list[Delivery]:
        try:
            data = os.read(self._fd, 64 * _RECORD.size)
        except BlockingIOError:
            return []
        return [
            Delivery(number, sender, code == _SI_KERNEL)
            for number, _, code, sender in _RECORD.iter_unpack(data)
        ]

    def close(self) -> None:
        """Drop what is queued, and let the signals act again."""
        self.take()
        os.close(self._fd)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.earlier_mask)
