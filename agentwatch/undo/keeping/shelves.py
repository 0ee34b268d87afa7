"""Kept contents. Each run, and each undo, has a shelf; equal contents are stored once for all.

contents/SHA256          what the shelves link to
shelves/ID/journal       the steps
shelves/ID/incoming/     what a warden has put there, named by its hash or, if moved, a number
shelves/ID/kept/SHA256   a hard link, so the link count tells which contents are still needed
shelves/ID/hashes        `NUMBER SHA256` of each moved file
shelves/ID/extended/     the extended attributes of those that had any, by number
shelves/ID/user          the ids of a run's user
shelves/ID/note          what an undo was asked to take back
"""

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from agentwatch.core.layout import Layout
from agentwatch.core.linux.credentials import Credentials
from agentwatch.undo import extended
from agentwatch.undo.keeping import journal
from agentwatch.undo.keeping.journal import StepLog

EMPTY = hashlib.sha256().hexdigest()  # needs no keeping
PARTIAL = "partial"  # in `incoming`, a copy that is being made
# A file that was deleted by a move. ext4 searches a folder's block name by name, so it finds room
# for long names sooner. native/deeds.h writes the same.
MOVED = "moved-%090d"

_CHUNK = 1 << 20


class Shelf:
    def __init__(self, layout: Layout, name: str) -> None:
        self._root = layout.undo
        self.folder = f"{layout.undo}/shelves/{name}"
        self.journal = f"{self.folder}/journal"
        self.incoming = f"{self.folder}/incoming"
        self.note = f"{self.folder}/note"
        self._extended = f"{self.folder}/extended"

    def exists(self) -> bool:
        return os.path.exists(self.journal)

    def create(self) -> None:
        for folder in (self._root, f"{self._root}/contents", f"{self._root}/shelves", self.folder):
            os.makedirs(folder, 0o700, exist_ok=True)
        os.mkdir(f"{self.folder}/kept", 0o700)
        os.mkdir(self.incoming, 0o700)
        with open(self.journal, "xb", opener=_closed) as file:
            file.write(journal.MAGIC)

    def set_user(self, who: Credentials) -> None:
        with open(f"{self.folder}/user", "x", encoding="ascii", opener=_closed) as file:
            json.dump(who, file)

    def user(self) -> Credentials:
        with open(f"{self.folder}/user", "rb") as file:
            return Credentials(*json.load(file))

    def is_being_written(self) -> bool:
        """A warden holds a lock on its journal for as long as it may add to it."""
        with open(self.journal, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def read(self) -> StepLog:
        """The steps, with the hashes of moved files filled in."""
        log = journal.read(self.journal)
        hashes = self.absorb()
        attributes = self._extended_of_moved()
        for index, step in enumerate(log.steps):
            if step.before and step.before.moved:
                before = step.before._replace(sha256=hashes.get(step.before.moved))
                packed = attributes.get(before.moved, b"")
                log.steps[index] = step._replace(before=before, extended=packed)
        return log

    def open(self, sha256: str) -> BinaryIO:
        """Raises FileNotFoundError if these contents are not kept."""
        return open(os.devnull if sha256 == EMPTY else f"{self._root}/contents/{sha256}", "rb")

    def absorb(self) -> dict[int, str]:
        """Takes in what has come, while more may be coming. Gives the hashes of moved files."""
        with locked(self._root), open(f"{self.folder}/hashes", "a+", opener=_closed) as hashes:
            for name in os.listdir(self.incoming):
                path = f"{self.incoming}/{name}"
                with contextlib.suppress(FileNotFoundError):
                    if name.startswith("moved-"):
                        with open(path, "rb") as file:
                            sha256 = digest_of(file.fileno())
                        number = str(int(name.removeprefix("moved-")))
                        self._note_extended(number, extended.read(path))
                        print(number, sha256, file=hashes, flush=True)
                        self._take(path, sha256)
                    elif name != PARTIAL:
                        self._take(path, name)
            hashes.seek(0)
            return {int(number): sha256 for number, sha256 in map(str.split, hashes)}

    def hashes_of_moved(self, numbers: Iterable[int]) -> dict[int, str]:
        """As `absorb` gives them, with no wait for the files that are not asked for."""
        found = {}
        for number in numbers:
            path = f"{self.incoming}/{MOVED % number}"
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                found[number] = digest_of(file.fileno())
        with contextlib.suppress(FileNotFoundError), open(f"{self.folder}/hashes") as hashes:
            whole = (line.split() for line in hashes if line.endswith("\n"))
            found |= {int(number): sha256 for number, sha256 in whole}
        return found

    def _note_extended(self, number: str, packed: bytes) -> None:
        path = f"{self._extended}/{number}"
        # A second try must not take them from a file that has been made root's meanwhile.
        if packed and not os.path.exists(path):
            os.makedirs(self._extended, 0o700, exist_ok=True)
            with open(path + ".new", "wb", opener=_closed) as file:
                file.write(packed)
            os.rename(path + ".new", path)

    def _extended_of_moved(self) -> dict[int, bytes]:
        found = {}
        with contextlib.suppress(FileNotFoundError):
            for number in filter(str.isdigit, os.listdir(self._extended)):
                with open(f"{self._extended}/{number}", "rb") as file:
                    found[int(number)] = file.read()
        return found

    def _take(self, path: str, sha256: str) -> None:
        shared = f"{self._root}/contents/{sha256}"
        if not os.path.exists(shared):
            os.chown(path, os.geteuid(), os.getegid())
            os.chmod(path, 0o600)
            os.link(path, shared)
        with contextlib.suppress(FileExistsError):
            os.link(shared, f"{self.folder}/kept/{sha256}")
        os.unlink(path)


def absorb_all(layout: Layout) -> None:
    for name in os.listdir(f"{layout.undo}/shelves"):
        shelf = Shelf(layout, name)
        with contextlib.suppress(FileNotFoundError):  # it has just been pruned
            if os.listdir(shelf.incoming):
                shelf.absorb()


@contextlib.contextmanager
def locked(root: str) -> Iterator[None]:
    """For whoever links to contents, or removes those that nothing links to."""
    fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)


def digest_of(fd: int, start: int = 0, end: int | None = None) -> str:
    digest = hashlib.sha256()
    end = os.fstat(fd).st_size if end is None else end
    while start < end and (data := os.pread(fd, min(_CHUNK, end - start), start)):
        digest.update(data)
        start += len(data)
    return digest.hexdigest()


def _closed(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
