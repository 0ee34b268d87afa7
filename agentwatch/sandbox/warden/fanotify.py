"""A fanotify group whose marks stop each open until it has an answer. See fanotify(7)."""

import ctypes
import os
import struct
from collections.abc import Iterator

from agentwatch.core.linux import syscalls
from agentwatch.core.linux.syscalls import AT_FDCWD
from agentwatch.sandbox.warden.native.shared import library

OPEN_PERM = 0x10000
OPEN_EXEC_PERM = 0x40000
ON_CHILD = 0x8000000
ON_FOLDER = 0x40000000

# CLOEXEC, CLASS_CONTENT, UNLIMITED_QUEUE (a full one would allow), UNLIMITED_MARKS, TID.
_GROUP = 0x1 | 0x4 | 0x10 | 0x20 | 0x100
_ADD, _MOUNT, _FLUSH = 0x1, 0x10, 0x80
# IGNORE, EVICTABLE (it pins no inode), IGNORED_SURV_MODIFY.
ADD_IGNORE_MARK = _ADD | 0x400 | 0x200 | 0x40
_ALLOW, _DENY = 1, 2
_EVENT = struct.Struct("8xQii")
_AT_ONCE = 64 * _EVENT.size


StoppedOpen = tuple[int, int, int]  # the mask, a descriptor that is the reader's to close, the tid


class Fanotify:
    def __init__(self) -> None:
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC | os.O_LARGEFILE
        self._fd = syscalls.syscall("fanotify_init", _GROUP, flags)

    def close(self) -> None:
        """When the last copy is closed, every open that waits is allowed."""
        os.close(self._fd)

    def mark_mount(self, path: str) -> None:
        self._mark(_ADD | _MOUNT, OPEN_PERM | OPEN_EXEC_PERM | ON_FOLDER, path)

    def ignore(self, path: bytes, mask: int) -> None:
        self._mark(ADD_IGNORE_MARK, mask, path)

    def stop_ignoring(self) -> None:
        self._mark(_FLUSH, 0, None)

    def take(self) -> Iterator[StoppedOpen]:
        """Waits for opens that the library does not answer.

        The kernel itself refuses an open whose file it can give no descriptor of.
        """
        if library:
            room = ctypes.create_string_buffer(_AT_ONCE)
            size = library.next_opens(self._fd, room, _AT_ONCE)
            return _EVENT.iter_unpack(room.raw[:size])
        try:
            data = os.read(self._fd, _AT_ONCE)
        except OSError:
            data = b""
        return _EVENT.iter_unpack(data)

    def answer(self, fd: int, allow: bool) -> None:
        """A refusal is EPERM."""
        try:
            os.write(self._fd, struct.pack("iI", fd, _ALLOW if allow else _DENY))
        except FileNotFoundError:  # its task has died
            return

    def _mark(self, flags: int, mask: int, path: str | bytes | None) -> None:
        syscalls.syscall("fanotify_mark", self._fd, flags, mask, AT_FDCWD, path)
