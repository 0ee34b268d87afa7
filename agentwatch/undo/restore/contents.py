"""What a file held at some step: pieces of what is kept, and of what is on the disk."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator

from agentwatch.undo.keeping.shelves import Shelf
from agentwatch.undo.restore import rights
from agentwatch.undo.restore.overlay import Contents, Inode, Overlay, Piece

_CHUNK = 1 << 20


def size_of(contents: Contents) -> int:
    return sum(piece.size for piece in contents)


def cut(contents: Contents, size: int) -> Contents:
    pieces = []
    for piece in contents:
        if size > 0:
            pieces.append(piece if piece.size <= size else Piece(piece.source, size, False))
        size -= piece.size
    return tuple(pieces)


def digest(chunks: Iterable[bytes]) -> str:
    hashed = hashlib.sha256()
    for chunk in chunks:
        hashed.update(chunk)
    return hashed.hexdigest()


class ContentsReader:
    def __init__(self, overlay: Overlay, shelf: Shelf) -> None:
        self._overlay, self._shelf = overlay, shelf
        self._hashes: dict[tuple[Contents, int], str] = {}
        self._sound: dict[str, bool] = {}

    def kept(self, sha256: str | None) -> Contents | None:
        try:
            if sha256 is None:
                return None
            with self._open(sha256) as fd:
                size = os.fstat(fd).st_size
        except FileNotFoundError:
            return None
        return (Piece(sha256, size),) if size else ()

    def chunks(self, contents: Contents, start: int = 0) -> Iterator[bytes]:
        for source, size, _ in contents:
            at, start = start, max(0, start - size)
            opened = (
                self._open(source) if isinstance(source, str) else self._overlay.reading(source)
            )
            with opened as fd:
                while at < size and (chunk := os.pread(fd, min(_CHUNK, size - at), at)):
                    rights.stop_if_interrupted()
                    yield chunk
                    at += len(chunk)

    def sha256(self, contents: Contents, start: int = 0) -> str:
        if not start and len(contents) == 1:
            source, _, is_all = contents[0]
            if is_all and isinstance(source, str):
                return source
        if (contents, start) not in self._hashes:
            self._hashes[contents, start] = digest(self.chunks(contents, start))
        return self._hashes[contents, start]

    def are_equal(self, one: Contents | None, other: Contents | None) -> bool:
        if one is None or other is None or size_of(one) != size_of(other):
            return False
        return one == other or self.sha256(one) == self.sha256(other)

    def are_sound(self, contents: Contents) -> bool:
        """Whether each kept piece still has its hash. A power cut can leave one that has not."""
        hashes = [piece.source for piece in contents if isinstance(piece.source, str)]
        for sha256 in (each for each in hashes if each not in self._sound):
            self._sound[sha256] = digest(self.chunks(self.kept(sha256) or ())) == sha256
        return all(self._sound[sha256] for sha256 in hashes)

    def is_on_the_shelf(self, inode: Inode) -> bool:
        """Whether the file is itself what is kept. A warden deletes a file by moving it there."""
        assert inode.found
        try:
            with self._open(self.sha256(inode.as_found or ())) as fd:
                kept = os.fstat(fd)
        except FileNotFoundError:
            return False
        return (kept.st_dev, kept.st_ino) == (inode.found.device, inode.found.inode)

    @contextlib.contextmanager
    def _open(self, sha256: str) -> Iterator[int]:
        with rights.holding(rights.LOOK):
            file = self._shelf.open(sha256)
        with file:
            yield file.fileno()
