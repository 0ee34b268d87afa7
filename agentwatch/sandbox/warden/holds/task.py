"""The task behind a hold: its memory, its descriptors, and the descriptors opened on its behalf."""

import array
import ctypes
import errno
import mmap
import os
import struct
from functools import cached_property

from agentwatch.core.linux import syscalls
from agentwatch.core.linux.syscalls import AT_FDCWD
from agentwatch.sandbox.warden.stand_in import with_reserve

PATH_MAX = 4096

_VECTOR = struct.Struct("QQ")
_read_memory = ctypes.CDLL(None, use_errno=True).process_vm_readv
_ONE, _NONE = ctypes.c_ulong(1), ctypes.c_ulong(0)


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def signed(argument: int) -> int:
    """An `int` argument, of which the kernel reads the register's low half."""
    return (argument + (1 << 31)) % (1 << 32) - (1 << 31)


class HeldTask:
    """`proc` is the machine's /proc. Raises OSError as the task's own syscall would fail."""

    def __init__(self, tid: int, proc: int) -> None:
        self.tid = tid
        self.own_descriptor: int | None = None  # the last that a path through /proc/self/fd pinned
        self._proc = proc
        self._opened: list[int] = []

    def keep(self, fd: int) -> int:
        """The descriptor is closed when the hold has been answered."""
        self._opened.append(fd)
        return fd

    def close(self) -> None:
        while self._opened:
            os.close(self._opened.pop())

    def read(self, address: int, size: int) -> bytes:
        data = with_reserve(self._read, address, size) if size else b""
        if len(data) < size:
            raise failure(errno.EFAULT)
        return data

    def text(
        self, address: int, limit: int = PATH_MAX, too_long: int = errno.ENAMETOOLONG
    ) -> bytes:
        data = b""
        while len(data) < limit:  # page by page, as the next may not be mapped
            at = address + len(data)
            data += self.read(at, min(limit - len(data), mmap.PAGESIZE - at % mmap.PAGESIZE))
            if (end := data.find(b"\0")) >= 0:
                return data[:end]
        raise failure(too_long)

    def pin(self, descriptor: int) -> int:
        """An O_PATH descriptor of what the task has under that number, or of its working folder."""
        number = signed(descriptor)
        try:
            return self.pin_link("cwd" if number == AT_FDCWD else f"fd/{number}")
        except FileNotFoundError:
            raise failure(errno.EBADF) from None

    def pin_link(self, name: str) -> int:
        return self.keep(with_reserve(os.open, f"{self.tid}/{name}", os.O_PATH, dir_fd=self._proc))

    def borrow(self, descriptor: int) -> int:
        """The task's own open file, for what an O_PATH descriptor cannot do."""
        process = self.keep(syscalls.pidfd_open(self.pid))
        return self.keep(with_reserve(syscalls.syscall, "pidfd_getfd", process, descriptor, 0))

    def unix_sockets(self) -> bytes:
        """The table of its network namespace."""
        with open(os.open(f"{self.tid}/net/unix", os.O_RDONLY, dir_fd=self._proc), "rb") as table:
            return table.read()

    def is_stopping(self) -> bool:
        """Whether another of its process's threads has stopped, and waits for this one to."""
        states = (self._file(f"{tid}/stat").rpartition(")")[2].split()[0] for tid in self.threads())
        return "T" in states

    def threads(self) -> list[int]:
        folder = self.keep(os.open(f"{self.tid}/task", os.O_RDONLY, dir_fd=self._proc))
        return list(map(int, os.listdir(folder)))

    @cached_property
    def status(self) -> dict[str, list[str]]:
        lines = (line.partition(":") for line in self._file(f"{self.tid}/status").split("\n"))
        return {name: values.split() for name, _, values in lines}

    @property
    def pid(self) -> int:
        return int(self.status["Tgid"][0])

    def terminal(self) -> tuple[int, bool]:
        """The device of its controlling terminal or 0, and whether it leads its session."""
        session, device = self._session(self.tid)
        return device, session == self.pid

    def wardens_terminal(self) -> int:
        return self._session(os.getpid())[1]

    def _session(self, tid: int) -> tuple[int, int]:
        _state, _parent, _group, *fields = self._file(f"{tid}/stat").rpartition(")")[2].split()
        return int(fields[0]), int(fields[1])

    def _file(self, name: str) -> str:
        fd = self.keep(with_reserve(os.open, name, os.O_RDONLY, dir_fd=self._proc))
        return os.read(fd, 1 << 20).decode("latin-1")

    def _read(self, address: int, size: int) -> bytes:
        buffer = array.array("B", bytes(size))
        here, there = _VECTOR.pack(*buffer.buffer_info()), _VECTOR.pack(address, size)
        count = _read_memory(self.tid, here, _ONE, there, _ONE, _NONE)
        if count < 0:
            raise failure(ctypes.get_errno())
        return buffer.tobytes()[:count]
