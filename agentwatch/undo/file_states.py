"""A file on the disk, as steps describe it."""

import ctypes
import os
import struct

from agentwatch.core.linux import syscalls
from agentwatch.undo.steps import FileState

_HANDLE = struct.Struct("Ii")
_HANDLE_ROOM = 128
_LATEST = (1 << 63) - 1  # a file can be dated after 2262, and a journal cannot say so


def state_of(status: os.stat_result) -> FileState:
    return FileState(
        *(status.st_mode, status.st_uid, status.st_gid, status.st_nlink),
        *(status.st_dev, status.st_ino, status.st_size),
        max(-_LATEST, min(status.st_mtime_ns, _LATEST)),
    )


def handle_of(fd: int) -> bytes:
    """Its `struct file_handle`. Empty where the file system has none."""
    handle = ctypes.create_string_buffer(_HANDLE.pack(_HANDLE_ROOM, 0), _HANDLE.size + _HANDLE_ROOM)
    mount = ctypes.create_string_buffer(4)
    try:
        syscalls.syscall("name_to_handle_at", fd, b"", handle, mount, syscalls.AT_EMPTY_PATH)
    except OSError:
        return b""
    return handle.raw[: _HANDLE.size + _HANDLE.unpack_from(handle)[0]]
