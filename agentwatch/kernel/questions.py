"""Asks the kernel's own judge about a waiting task. The Python side of `ebpf/question.h`.

It uses the bpf syscall directly, so that a warden needs neither libbpf nor any capability.
"""

import ctypes
import mmap
import os
import struct
import threading
from typing import NamedTuple

from agentwatch.core.linux import syscalls

ASK_HELD, ASK_DONE, ASK_MOVED, ASK_CONTINUED, ASK_OPEN, ASK_EXEC, ASK_FOLDER, ASK_DOMAIN = range(8)
ASK_MADE, ASK_WRITERS, ASK_CALL, ASK_SAME = 8, 9, 10, 11

Q_READS = 1 << 0
Q_NAMES = 1 << 1
Q_SYMLINK = 1 << 2
Q_FOLDER_MOVES = 1 << 3
Q_MAY_WAIT = 1 << 4
Q_ASKED = 1 << 5
Q_APPROVED = 1 << 6
Q_SOCKET = 1 << 7
Q_FOLLOW = 1 << 8

A_ALLOWED = 1 << 0
A_WAIT = 1 << 1
A_COMMON = 1 << 2
A_UNCOMMON = 1 << 3
A_LOOK_INSIDE = 1 << 4
A_TEMPORARY = 1 << 5
A_IDLE = 1 << 6
A_ROOMY = 1 << 7
UMASK_SHIFT = 8
DOMAIN_SHIFT = 17
MAX_DOMAINS = 4096
MAX_RUNS = 256
LISTING_BYTES = 16384

OP_READ, OP_WRITE, OP_DELETE, OP_RENAME, OP_LINK, OP_MKDIR, OP_ATTR = range(1, 8)
OP_CONNECT, OP_LISTEN = 8, 9

NO_FD = -1
QUESTION = struct.Struct("7I4x2i2Q")
PIN_FOLDER = "judge"

_OBJ_GET, _PROG_TEST_RUN = 7, 10
_TEST_RUN = struct.Struct("I36xI4xQ")  # the program, and the size and address of its context
_NAME_ROOM = LISTING_BYTES + 1
# PyDLL keeps the GIL, which costs more to pass on than an answer takes.
_syscall = ctypes.PyDLL(None, use_errno=True).syscall


class Subject(NamedTuple):
    """A descriptor's own file, or what lies under `name` in it. NO_FD: an abstract socket."""

    fd: int
    name: bytes | None = None


NOTHING = Subject(NO_FD)


class PendingEntry(ctypes.Structure):
    """`struct pending`, with the parts of its actor and its event that a warden reads."""

    _fields_ = (
        ("", ctypes.c_char * 12),
        ("call", ctypes.c_uint32),
        ("", ctypes.c_char * 80),
        ("used", ctypes.c_uint32),
        ("verdict", ctypes.c_uint32),
        ("writers", ctypes.c_uint32 * 2),
        ("mapped", ctypes.c_uint32),
        ("lingering", ctypes.c_uint32),
        ("unsettled", ctypes.c_uint32),
        ("", ctypes.c_char * 40),
        ("path_size", ctypes.c_uint32),
        ("", ctypes.c_char * 56),
        ("text", ctypes.c_char * 8192),
    )


class Writers(NamedTuple):
    is_open: bool  # or mapped, for writing
    is_mapped: bool
    calls: list[int]  # some that have written since the last time of asking


class Pending(NamedTuple):
    call: int
    paths: tuple[bytes, ...]


def is_pinned(pins: str) -> bool:
    """False for the programs of a release that had no warden."""
    return os.path.isdir(f"{pins}/{PIN_FOLDER}")


def pending_entries(pins: str) -> "ctypes.Array[PendingEntry]":
    """One for each run's slot, in memory that the kernel writes too."""
    kind, fd = PendingEntry * MAX_RUNS, _pinned(f"{pins}/{PIN_FOLDER}/pending")
    try:
        return kind.from_buffer(mmap.mmap(fd, ctypes.sizeof(kind)))
    finally:
        os.close(fd)


class _Buffers(threading.local):
    def __init__(self, program: int) -> None:
        self.memory = ctypes.create_string_buffer(QUESTION.size + 2 * _NAME_ROOM)
        self.view = memoryview(self.memory).cast("B")
        self.address = ctypes.addressof(self.memory)
        self.run = ctypes.create_string_buffer(_TEST_RUN.pack(program, QUESTION.size, self.address))
        self.answer = ctypes.c_uint32.from_buffer(self.run, 4)


class KernelJudge:
    """For one run, from any thread. The kernel keeps one pending event a run, so an ASK_HELD
    and its ASK_DONE must have no other ASK_HELD between them."""

    def __init__(self, pins: str, slot: int) -> None:
        self._slot = slot
        self._pending = pending_entries(pins)[slot]
        self._text = memoryview(self._pending).cast("B")[PendingEntry.text.offset :]
        self._program = _pinned(f"{pins}/{PIN_FOLDER}/program")
        self._buffers = _Buffers(self._program)
        self._bpf = syscalls.number("bpf")

    def for_c(self) -> tuple[int, int, int]:
        """The program's descriptor, the run's slot, and the address of its `struct pending`."""
        return self._program, self._slot, ctypes.addressof(self._pending)

    def ask(
        self,
        kind: int,
        tid: int,
        subject: Subject = NOTHING,
        other: Subject = NOTHING,
        op: int = 0,
        flags: int = 0,
        number: int = 0,
    ) -> int:
        """The A_ bits. `number` is the question's errno, or ASK_DOMAIN's domain."""
        buffers = self._buffers
        name = other_name = 0
        size = number
        if subject.name is not None:
            name, size = _put(buffers, QUESTION.size, subject.name), len(subject.name)
        if other.name is not None:
            other_name = _put(buffers, QUESTION.size + _NAME_ROOM, other.name)
        QUESTION.pack_into(
            buffers.memory,
            0,
            *(kind, self._slot, tid, op, flags, number, size),
            *(subject.fd, other.fd, name, other_name),
        )
        return self._run(buffers)

    def ask_marked(self, fd: int, tid: int, starts: bool) -> int:
        """ASK_OPEN or ASK_EXEC, with no step to spare: a read may wait for each."""
        buffers = self._buffers
        kind = ASK_EXEC if starts else ASK_OPEN
        QUESTION.pack_into(buffers.memory, 0, kind, self._slot, tid, 0, 0, 0, 0, fd, NO_FD, 0, 0)
        return self._run(buffers)

    def _run(self, buffers: _Buffers) -> int:
        if _syscall(self._bpf, _PROG_TEST_RUN, buffers.run, _TEST_RUN.size):
            raise RuntimeError(f"the kernel's judge failed: {os.strerror(ctypes.get_errno())}")
        return buffers.answer.value

    def pending(self, second: bool) -> Pending:
        """What the last ASK_HELD was about, as the kernel named it. `second`: it had two paths."""
        entry = self._pending
        size, text = entry.path_size, self._text[: entry.used].tobytes()
        return Pending(entry.call, (text[:size], text[size:]) if second else (text[:size],))

    def writers(self, fd: int, follow: bool) -> Writers:
        """With `follow`, the kernel notes who writes to the file for as long as it is open."""
        answer = self.ask(ASK_WRITERS, 0, Subject(fd), flags=Q_FOLLOW if follow else 0)
        calls = [call - 1 for call in self._pending.writers if call]
        return Writers(not answer & A_IDLE, bool(self._pending.mapped), calls)

    def call_of(self, tid: int) -> int:
        return self.ask(ASK_CALL, tid)

    def set_unsettled(self, unsettled: bool) -> None:
        """Whether the daemon is to tell the warden when a call begins or ends."""
        self._pending.unsettled = unsettled


def _put(buffers: _Buffers, at: int, name: bytes) -> int:
    buffers.view[at : at + len(name) + 1] = name + b"\0"
    return buffers.address + at


def _pinned(path: str) -> int:
    name = ctypes.create_string_buffer(os.fsencode(path))
    request = struct.pack("QII", ctypes.addressof(name), 0, 0)
    return syscalls.syscall("bpf", _OBJ_GET, request, len(request))
