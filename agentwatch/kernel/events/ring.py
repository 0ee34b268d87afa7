"""A ring buffer, read in place. Its position moves only when its reader says so.

A position counts the bytes that the ring has ever held, and so names the same record in a spool.
"""

import mmap
import os
import struct
import weakref

from agentwatch.kernel import abi

_BUSY = 1 << 31
_HEADER = 8
_FIXED = abi.EVENT_HEAD.size + abi.ACTION.size
_record = struct.Struct(f"I4xQQII{abi.ACTION.size}s").unpack_from
# The kernel uses only the first word of the reader's page. The daemon and the spooler share these.
_STORED, _PAUSED, _MISSED = 8, 9, 10

# boot time, inode, device, the path's size, the packed `abi.Action`, the text
Raw = tuple[int, int, int, int, bytes, bytes]


def parse(data: mmap.mmap | bytes, at: int, end: int, limit: int) -> tuple[list[Raw], int]:
    """Up to `limit` whole records of `data[at:end]`, and how many bytes they take."""
    first, raws = at, list[Raw]()
    for _ in range(limit):
        if at + _HEADER + _FIXED > end:
            break
        size, time, inode, device, path_size, action = _record(data, at)
        if not _FIXED <= size <= end - at - _HEADER:  # still being written, or cut off
            break
        at += _HEADER
        raws.append((time, inode, device, path_size, action, data[at + _FIXED : at + size]))
        at += (size + 7) & ~7
    return raws, at - first


class Ring:
    """It takes the descriptor over."""

    def __init__(self, fd: int, size: int = abi.RING_BYTES) -> None:
        page = mmap.PAGESIZE
        self.fd, self.size = fd, size
        weakref.finalize(self, os.close, fd)
        # Typed views make each access one aligned load or store.
        self._consumer = memoryview(mmap.mmap(fd, page)).cast("Q")
        # The data is mapped twice over, so that no record wraps.
        self._data = mmap.mmap(fd, page + 2 * size, prot=mmap.PROT_READ, offset=page)
        self._producer = memoryview(self._data)[:page].cast("Q")

    @property
    def consumed(self) -> int:
        """What lies before this may have been overwritten."""
        return self._consumer[0]

    @property
    def produced(self) -> int:
        return self._producer[0]

    @property
    def fill(self) -> int:
        return self.produced - self.consumed

    @property
    def stored(self) -> int:
        """How far the daemon has got."""
        return self._consumer[_STORED]

    @stored.setter
    def stored(self, position: int) -> None:
        self._consumer[_STORED] = position

    @property
    def is_paused(self) -> bool:
        """Whether the spooler has frozen the run."""
        return bool(self._consumer[_PAUSED])

    @is_paused.setter
    def is_paused(self, paused: bool) -> None:
        self._consumer[_PAUSED] = paused

    @property
    def has_missed(self) -> bool:
        """Whether the spooler has found that the kernel may have skipped a hook for the run."""
        return bool(self._consumer[_MISSED])

    def note_missed(self) -> None:
        self._consumer[_MISSED] = 1

    def advance(self, position: int) -> None:
        self._consumer[0] = position

    def read(self, position: int, limit: int) -> tuple[list[Raw], int]:
        at = self._place(position)
        return parse(self._data, at, at + min(self.produced - position, self.size), limit)

    def whole_records(self, position: int, most: int) -> memoryview:
        """The finished records from `position` on, until they pass `most` bytes."""
        view = memoryview(self._data)
        words, first = view.cast("I"), self._place(position) // 4
        at, end = first, first + min(self.produced - position, most) // 4
        while at < end and (size := words[at]) < _BUSY:
            at += (size + 15 >> 3) << 1
        return view[4 * first : 4 * at]

    def _place(self, position: int) -> int:
        return mmap.PAGESIZE + position % self.size
