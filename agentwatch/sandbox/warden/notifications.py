"""Seccomp user notification: receiving a held syscall, and answering it. See seccomp_unotify(2)."""

import contextlib
import errno
import fcntl
import os
import struct
from typing import NamedTuple

ERESTARTSYS = 512  # the kernel starts the syscall again, or fails it with EINTR, as the signal asks

_RECEIVE, _SEND, _ID_VALID = 0xC0502100, 0xC0182101, 0x40082102
_ADD_FD, _SET_FLAGS = 0x40182103, 0x40082104
_SYNC_WAKE_UP = 1  # Linux 6.6: run the two sides on one CPU, as they take turns
_CONTINUE = 1
NOTIFICATION = struct.Struct("QI4xi12x6Q")
_RESPONSE = struct.Struct("QqiI")


class Hold(NamedTuple):
    id: int
    tid: int
    number: int
    args: list[int]


def hold_in(notification: bytes | bytearray) -> Hold:
    identity, tid, number, *args = NOTIFICATION.unpack(notification)
    return Hold(identity, tid, number, args)


class SeccompListener:
    """An answer to a task that has died is dropped."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        with contextlib.suppress(OSError):
            fcntl.ioctl(fd, _SET_FLAGS, _SYNC_WAKE_UP)

    def fileno(self) -> int:
        return self._fd

    def receive(self) -> Hold | None:
        """Waits. None if the task was interrupted first, or if no task is left."""
        data = bytearray(NOTIFICATION.size)
        try:
            fcntl.ioctl(self._fd, _RECEIVE, data)
        except (FileNotFoundError, InterruptedError):
            return None
        return hold_in(data)

    def still_waits(self, hold: Hold) -> bool:
        """If so, its tid has meant the same task all along."""
        return self._try(_ID_VALID, struct.pack("Q", hold.id))

    def answer(self, hold: Hold, result: int = 0, error: int = 0) -> None:
        self._try(_SEND, _RESPONSE.pack(hold.id, result, -error, 0))

    def let_continue(self, hold: Hold) -> None:
        """The kernel then reads the syscall's paths again, and they may have changed."""
        self._try(_SEND, _RESPONSE.pack(hold.id, 0, 0, _CONTINUE))

    def give(self, hold: Hold, fd: int, close_on_exec: bool) -> int:
        """Copies a descriptor into the task, which sleeps on, and gives its number there."""
        request = struct.pack("Q4I", hold.id, 0, fd, 0, os.O_CLOEXEC if close_on_exec else 0)
        return int(fcntl.ioctl(self._fd, _ADD_FD, bytearray(request)))

    def _try(self, request: int, data: bytes) -> bool:
        try:
            fcntl.ioctl(self._fd, request, bytearray(data))
        except OSError as error:
            if error.errno != errno.ENOENT:
                raise
            return False
        return True
