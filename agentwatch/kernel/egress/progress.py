"""A read-only view of how far each diverted connection's writers are certain. It needs no root.

See `note_progress` in ebpf/proxy.bpf.c.
"""

import ctypes
import mmap
import os
import struct

from agentwatch.core.linux import syscalls

MAP = "progress"
PROGRESS_SLOTS = 1 << 12
TAG_BITS, TURN_BITS, SETTLED_BITS = 20, 20, 24
_OBJ_GET = 7


class WriteProgress:
    def __init__(self, pins: str) -> None:
        name = ctypes.create_string_buffer(os.fsencode(f"{pins}/maps/{MAP}"))
        request = struct.pack("QII", ctypes.addressof(name), 0, 0)
        fd = syscalls.syscall("bpf", _OBJ_GET, request, len(request))
        # Python's mmap would keep the descriptor, through which the map can be written.
        words, map_ = ctypes.c_uint64 * PROGRESS_SLOTS, ctypes.CDLL(None, use_errno=True).mmap
        map_.restype, nothing = ctypes.c_ssize_t, ctypes.c_long(0)
        size = ctypes.c_size_t(ctypes.sizeof(words))
        address = map_(None, size, mmap.PROT_READ, mmap.MAP_SHARED, fd, nothing)
        os.close(fd)
        if address == -1:
            raise OSError(ctypes.get_errno(), f"cannot map {pins}/maps/{MAP}")
        self._words = words.from_address(address)

    def settled(self, cookie: int, syn: int, turn: int, known: int) -> int | None:
        """At least how far the socket is settled, if that turn lasts. It was so up to `known`."""
        word: int = self._words[cookie % PROGRESS_SLOTS]
        tag = (cookie // PROGRESS_SLOTS ^ syn) % (1 << TAG_BITS)
        if word >> SETTLED_BITS != tag << TURN_BITS | turn % (1 << TURN_BITS):
            return None
        return known + (word - known) % (1 << SETTLED_BITS)
