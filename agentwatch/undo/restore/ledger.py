"""An undo's own shelf: what it destroys is kept there first, and each step is written before it
is made. So an undo can be undone like a run, and after an interruption only its last step is in
doubt.
"""

import contextlib
import ctypes
import hashlib
import os
import time
from collections.abc import Iterable

from agentwatch.undo.keeping import journal
from agentwatch.undo.keeping.shelves import EMPTY, PARTIAL, Shelf
from agentwatch.undo.restore import rights
from agentwatch.undo.restore.contents import ContentsReader, cut, size_of
from agentwatch.undo.restore.overlay import Overlay
from agentwatch.undo.steps import FileState, Step, StepKind

_SYNCED_ONE_BY_ONE = 16


class UndoLedger:
    """Made and closed by root, and used on the user's thread. `done` are the steps so far."""

    def __init__(self, shelf: Shelf, done: list[Step]) -> None:
        self._shelf, self._kept = shelf, {EMPTY}
        with open(shelf.journal + ".new", "wb") as file:
            file.write(journal.MAGIC + b"".join(map(journal.pack, done)))
        os.rename(shelf.journal + ".new", shelf.journal)
        self._journal = os.open(shelf.journal, os.O_WRONLY | os.O_APPEND)
        self._incoming = os.open(shelf.incoming, os.O_RDONLY | os.O_DIRECTORY)

    def close(self) -> None:
        os.close(self._journal)
        os.close(self._incoming)

    def keep(self, chunks: Iterable[bytes]) -> str:
        digest, flags = hashlib.sha256(), os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        with rights.holding(rights.SHELVE):
            copy = os.open(PARTIAL, flags, 0o600, dir_fd=self._incoming)
        try:
            for chunk in chunks:
                digest.update(chunk)
                write_all(copy, chunk)
            sha256, here = digest.hexdigest(), self._incoming
            if sha256 not in self._kept:
                if len(self._kept) <= _SYNCED_ONE_BY_ONE:
                    os.fsync(copy)
                with rights.holding(rights.SHELVE):
                    os.rename(PARTIAL, sha256, src_dir_fd=here, dst_dir_fd=here)
                self._kept.add(sha256)
            return sha256
        finally:
            os.close(copy)
            with rights.holding(rights.SHELVE), contextlib.suppress(FileNotFoundError):
                os.unlink(PARTIAL, dir_fd=self._incoming)

    def sync(self) -> None:
        """What is kept must outlast a power cut before the original goes."""
        if len(self._kept) - 1 <= _SYNCED_ONE_BY_ONE:
            os.fsync(self._incoming)
        elif ctypes.CDLL(None, use_errno=True).syncfs(self._incoming):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def log(
        self,
        kind: StepKind,
        path: bytes,
        before: FileState | None = None,
        after: FileState | None = None,
        other: bytes = b"",
        extended: bytes = b"",
    ) -> None:
        step = Step(kind, time.time_ns(), (), path, before, after, other, extended=extended)
        self._write(journal.pack(step))

    def _write(self, record: bytes) -> None:
        write_all(self._journal, record)


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


def as_it_went(step: Step, overlay: Overlay, reader: ContentsReader) -> list[Step]:
    """An interrupted undo's last step, as far as the disk shows it to have been made."""
    kind, before, after = step.kind, step.before, step.after
    inode = overlay.find(step.path)
    if kind in (StepKind.CREATE, StepKind.LINK):
        return [step] if inode else []
    assert before
    found = inode and inode.found
    if kind in (StepKind.DELETE, StepKind.RENAME):
        return [] if found and found.inode == before.inode else [step]
    assert after
    if not inode or not found:
        return [step]
    if kind is StepKind.ATTRIBUTES:
        return [step._replace(after=found)]
    now = inode.as_found or ()
    if kind is StepKind.CUT:
        return [] if found.size == before.size else [step._replace(after=found)]
    start = before.size if kind is StepKind.APPEND else 0
    if start:
        untouched = found.size == start
    else:
        untouched = found.size == before.size and reader.sha256(now) == before.sha256
    if untouched:
        return []
    sha256, meant = reader.sha256(now, start), reader.kept(after.sha256)
    if meant is None:  # it was put together from pieces
        is_begun = start <= found.size <= after.size
    else:
        begun = cut(meant, found.size - start)
        is_begun = size_of(begun) == found.size - start and reader.sha256(begun) == sha256
    return [step._replace(after=found._replace(sha256=sha256)) if is_begun else step]
