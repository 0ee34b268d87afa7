"""The library, and the memory that it shares with Python. This mirrors `native/shared.h`.

A wheel has the library only for the architecture that built it. Without it Python does all.
"""

import ctypes
import os
import time
from ctypes import c_char, c_int32, c_int64, c_uint16, c_uint32, c_uint64, c_void_p

from agentwatch import kernel
from agentwatch.core.linux import syscalls

INODE_SLOTS = 65536
COVERED_BYTES = 65536
STEPS_BYTES = 9216
KEPT, SKIPPED, ALIKE_SHIFT = 1, 2, 2

UNDO_RULE = ctypes.CFUNCTYPE(c_uint32, c_void_p, c_uint32)


class SharedState(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in ("listener", "proc", "judge")),
        *((name, c_uint32) for name in ("run_slot", "reserve", "marks_starts")),
        ("pending", c_void_p),
        ("undo_rule", UNDO_RULE),
        ("journal", c_int32),
        ("shelf_device", c_uint64),
        *((name, c_int64) for name in ("last_of_budget", "last_of_disk")),
        ("empty_hash", ctypes.c_uint8 * 32),
        *((name, c_uint32) for name in ("turn", "may_add_thread")),
        ("gifts", c_uint32 * 2),
        *((name, c_uint32) for name in ("binds", "clogged", "infers")),
        ("incoming", c_int32),
        ("moved", c_uint32),
        ("budget", c_int64),
        ("room", c_int32),
        *((name, c_uint32) for name in ("fresh", "unwritten_size")),
        ("unwritten", c_char * STEPS_BYTES),
        ("spans", c_uint16 * INODE_SLOTS),
        ("ignoring", c_uint32),
        *((name, c_int32) for name in ("notices", "room_to_cover")),
        *((name, c_uint32) for name in ("never_whole_size", "covered_size")),
        ("never_whole", ctypes.c_char_p),
        ("covered", ctypes.c_uint8 * COVERED_BYTES),
        ("looked_at", ctypes.c_uint8 * INODE_SLOTS),
    )


_PATH = f"{os.path.dirname(kernel.__file__)}/objects/warden.{syscalls.machine()}.so"

library = ctypes.CDLL(_PATH) if os.path.exists(_PATH) else None
shared = SharedState.in_dll(library, "shared") if library else SharedState()


def wait_for_close() -> None:
    """Until the library has closed a file that it is handing over. Starting it would be ETXTBSY."""
    for place, seen in enumerate(list(shared.gifts)):
        while seen % 2 and seen == shared.gifts[place]:
            time.sleep(0.0001)


def take_unwritten() -> bytes:
    """Steps of the library's that the journal would not take."""
    size, shared.unwritten_size = shared.unwritten_size, 0
    return ctypes.string_at(ctypes.addressof(shared) + SharedState.unwritten.offset, size)
