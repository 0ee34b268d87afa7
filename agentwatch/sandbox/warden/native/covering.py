"""The lock on the ignore marks, and the folders that the library has covered under it."""

import ctypes
import struct
import threading
from collections.abc import Callable, Iterator

from agentwatch.sandbox.warden.native.shared import INODE_SLOTS, SharedState, library, shared

COVERED = struct.Struct("QQiI")

Identity = tuple[int, int]
CoveredFolder = tuple[Identity, int, bytes]  # with its watch, or -1, and its path

_WORD = ctypes.byref(shared, SharedState.ignoring.offset)


class IgnoreLock:
    """Re-entrant. Whoever takes it first gets each folder that the library has covered meanwhile.

    `room` says how many the library may cover until the next time.
    """

    def __init__(self, adopt: Callable[[CoveredFolder], None], room: Callable[[], int]) -> None:
        self._adopt, self._room = adopt, room
        self._lock, self._depth = threading.RLock(), 0

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1
        if library and self._depth == 1:
            library.take_lock(_WORD)
            for folder in _take_covered():
                self._adopt(folder)

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        if library and not self._depth:
            shared.room_to_cover = self._room()
            library.end_lock(_WORD)
        self._lock.release()


def set_up(notices: int, never_whole: bytes) -> None:
    shared.notices = notices
    shared.never_whole, shared.never_whole_size = never_whole, len(never_whole)


def leave_to_python(folder: Identity) -> None:
    shared.looked_at[folder[1] % INODE_SLOTS] = True


def leave_none_to_python() -> None:
    ctypes.memset(shared.looked_at, 0, INODE_SLOTS)


def _take_covered() -> Iterator[CoveredFolder]:
    data, at = ctypes.string_at(shared.covered, shared.covered_size), 0
    shared.covered_size = 0
    while at < len(data):
        device, inode, watch, size = COVERED.unpack_from(data, at)
        at += COVERED.size + size
        yield (device, inode), watch, data[at - size : at]
