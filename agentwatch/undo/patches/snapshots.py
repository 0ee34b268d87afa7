"""Files as they were just before some steps, and just after, where no kept copy says so.

That is so for all that a moved folder holds, for a large file that grew, and for most of what a
call wrote if it wrote much. The disk is then rewound, on an overlay, through all that came later.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from agentwatch.undo.history import RunHistory
from agentwatch.undo.keeping.shelves import Shelf
from agentwatch.undo.restore.contents import ContentsReader
from agentwatch.undo.restore.overlay import Contents, Inode, Overlay, Slot
from agentwatch.undo.restore.rewinding import Rewinder


class PastFile(NamedTuple):
    mode: int
    contents: Contents | None
    target: bytes


class Snapshot:
    """The disk as it was before the step at `index`. It is rewound when it is first asked."""

    def __init__(self, history: RunHistory, index: int) -> None:
        self._history, self._index = history, index
        self._overlay, self._is_rewound = Overlay(), False
        self.reader = ContentsReader(self._overlay, history.shelf)
        self.is_live = not history.is_whole and history.shelf.is_being_written()

    def close(self) -> None:
        self._overlay.close()

    def file(self, path: bytes) -> PastFile | None:
        inode = self._find(path)
        return _past(inode) if inode else None

    def beneath(self, path: bytes) -> Iterator[tuple[bytes, PastFile]]:
        """All but folders, by the rest of their paths."""
        top = self._find(path)
        folders = [(top, b"")] if top and top.is_folder else []
        for folder, above in folders:
            for name in self._overlay.names(folder):
                inode, rest = self._overlay.at(Slot(folder, name)), b"%s/%s" % (above, name)
                if inode and inode.is_folder:
                    folders.append((inode, rest))
                elif inode:
                    yield rest, _past(inode)

    def _find(self, path: bytes) -> Inode | None:
        if not self._is_rewound:
            self._is_rewound = True
            self._rewind()
        return self._overlay.find(path)

    def _rewind(self) -> None:
        history = self._history
        rewinder = Rewinder(self._overlay, self.reader, {}, 0)
        steps, is_later = history.steps[self._index :], not history.is_undo
        for note in history.notes:
            if is_later:
                with contextlib.suppress(FileNotFoundError):
                    steps += Shelf(history.layout, note.id).read().steps
            is_later = is_later or note.id == history.id
        for step in reversed(steps):
            rewinder.revert(step)


def _past(inode: Inode) -> PastFile:
    return PastFile(inode.state.mode, inode.contents, inode.target)
