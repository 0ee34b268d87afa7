"""What a ring has had to give up before the daemon stored it.

It is a folder of pieces. Each is a plain copy of the ring's records, named by their position.
"""

import contextlib
import os

from agentwatch.kernel.events.ring import Raw, parse

_PIECE_BYTES = 4 << 20
_READ_BYTES = 1 << 20


class Spool:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._pieces: list[range] = []  # those that this object has written

    def append(self, position: int, records: memoryview) -> None:
        """After an OSError, the same may be appended again."""
        last = self._pieces[-1] if self._pieces else None
        if last is None or last.stop != position or len(last) >= _PIECE_BYTES:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            self._pieces.append(last := range(position, position))
        fd = os.open(f"{self.folder}/{last.start}", os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            done = 0
            while done < len(records):
                done += os.pwrite(fd, records[done:], len(last) + done)
        finally:
            os.close(fd)
        self._pieces[-1] = range(last.start, position + done)

    def trim(self, stored: int) -> None:
        """Removes the pieces that the store has."""
        while self._pieces and self._pieces[0].stop <= stored:
            with contextlib.suppress(OSError):  # the end of the run removes what is left
                os.unlink(f"{self.folder}/{self._pieces.pop(0).start}")

    def read(self, position: int, until: int, limit: int) -> tuple[list[Raw], int]:
        """Records from `position` on, and the position after them.

        Where they are missing or damaged, it gives none, and the next place that may have some.
        """
        starts = self._starts()
        until = min([until, *(start for start in starts if start > position)])
        start = max((start for start in starts if start <= position), default=position)
        data = b""
        with contextlib.suppress(OSError), open(f"{self.folder}/{start}", "rb") as piece:
            data = os.pread(piece.fileno(), min(until - position, _READ_BYTES), position - start)
        raws, size = parse(data, 0, len(data), limit)
        return raws, position + size if raws else until

    def extent(self) -> range:
        """From its first position to its last."""
        if not (starts := self._starts()):
            return range(0)
        return range(min(starts), max(starts) + os.path.getsize(f"{self.folder}/{max(starts)}"))

    def _starts(self) -> list[int]:
        try:
            return [int(name) for name in os.listdir(self.folder) if name.isdecimal()]
        except OSError:
            return []
