"""How long shelves stay. One is sealed once it is complete and on record, and only then expires.

shelves/ID/seal    its terms
shelves/.ID/       one that is being removed
"""

import contextlib
import fcntl
import json
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from agentwatch.core.layout import Layout
from agentwatch.policy.undo_rules import UndoRules
from agentwatch.records import times
from agentwatch.store.query.reader import Reader
from agentwatch.undo.keeping import journal, notes
from agentwatch.undo.keeping.shelves import PARTIAL, Shelf, locked


class ShelfSeal(NamedTuple):
    time: float  # of its last step, in seconds since 1970
    keep_for: float
    max_size: int
    size: int  # of its journal and contents, also those that other shelves share


class Released(NamedTuple):
    runs: int  # that had changed anything
    size: int


def is_sealed(shelf: Shelf) -> bool:
    return _read_seal(shelf) is not None


def is_in_use(shelf: Shelf) -> bool:
    try:
        return shelf.is_being_written()
    except FileNotFoundError:
        return False


def seal(shelf: Shelf, rules: UndoRules) -> None:
    shelf.absorb()
    os.chown(shelf.incoming, os.geteuid(), os.getegid())  # a killed warden has not
    with contextlib.suppress(FileNotFoundError):
        os.unlink(f"{shelf.incoming}/{PARTIAL}")
    written = os.stat(shelf.journal).st_mtime
    terms = ShelfSeal(written, rules.keep_for, rules.max_size, sum(_sizes(shelf).values()))
    with open(f"{shelf.folder}/seal.new", "w", encoding="ascii") as file:
        os.fchmod(file.fileno(), 0o600)
        json.dump(terms._asdict(), file)
    os.rename(file.name, f"{shelf.folder}/seal")


def unseal(shelf: Shelf) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(f"{shelf.folder}/seal")


@contextlib.contextmanager
def between_undos(layout: Layout, wait: bool = False) -> Iterator[bool]:
    """Keeps undos from starting. False if one is at work."""
    fd = os.open(f"{layout.undo}/shelves", os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_SH | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            is_free = False
        else:
            is_free = True
        yield is_free
    finally:
        os.close(fd)


def prune(layout: Layout, reader: Reader, before: int | None) -> Released:
    """Removes what is older than `before`, in nanoseconds, or belongs to no run in the store."""

    def is_unwanted(run: str, changed: float) -> bool:
        return changed * times.SECOND < (before or 0) or reader.number_of_run(run) is None

    return Retention(layout).sweep(is_unwanted)


class Retention:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._folder = f"{layout.undo}/shelves"
        self._seals: dict[str, ShelfSeal] = {}

    def unsealed(self) -> list[str]:
        return [name for name, terms in self._shelves().items() if terms is None]

    def sweep(self, is_unwanted: Callable[[str, float], bool] | None = None) -> Released:
        """Removes what is past `keep_for`, then the oldest of the runs that share a `max_size`.

        `is_unwanted` picks more runs, by their id and the time of their last change or undo.
        """
        if not self._names():
            return Released(0, 0)
        with between_undos(self._layout, wait=bool(is_unwanted)) as is_free:
            going = self._bin(is_unwanted) if is_free else []
        changed = sum(any(terms.size for terms in own.values()) for own in going)
        return Released(changed, self._empty_the_bin())

    def _bin(self, is_unwanted: Callable[[str, float], bool] | None) -> list[dict[str, ShelfSeal]]:
        shelves, now = self._shelves(), time.time()
        runs: dict[str, dict[str, ShelfSeal]] = defaultdict(dict)
        busy = {_run_of(name) for name, terms in shelves.items() if terms is None}
        for name, terms in shelves.items():
            if terms and _run_of(name) not in busy:
                runs[_run_of(name)][name] = terms
        going, sharing = [], defaultdict(list)
        for run, own in sorted(runs.items(), key=lambda item: -_newest(item[1]).time):
            terms = _newest(own)
            if now - terms.time > terms.keep_for or (is_unwanted and is_unwanted(run, terms.time)):
                going.append(own)
            else:
                sharing[terms.max_size].append(own)
        for max_size, newest_first in sharing.items():
            going += newest_first[self._fitting(newest_first, max_size) :]
        for own in going:
            for name in own:
                with contextlib.suppress(FileNotFoundError):
                    os.rename(f"{self._folder}/{name}", f"{self._folder}/.{name}")
        return going

    def _shelves(self) -> dict[str, ShelfSeal | None]:
        found = {
            name: self._seals.get(name) or _read_seal(Shelf(self._layout, name))
            for name in self._names()
            if not name.startswith(".")
            and (name in self._seals or Shelf(self._layout, name).exists())
        }
        # An undo that was interrupted takes its seal off when it is run again.
        self._seals = {n: terms for n, terms in found.items() if terms and not notes.run_of(n)}
        return found

    def _names(self) -> list[str]:
        try:
            return os.listdir(self._folder)
        except FileNotFoundError:
            return []

    def _fitting(self, newest_first: list[dict[str, ShelfSeal]], max_size: int) -> int:
        """How many of these runs stay. The newest that changed anything always does."""
        if sum(terms.size for own in newest_first for terms in own.values()) <= max_size:
            return len(newest_first)
        counted: set[str] = set()
        total = 0
        for place, own in enumerate(newest_first):
            is_first = not total
            for name in own:
                with contextlib.suppress(FileNotFoundError):
                    sizes = _sizes(Shelf(self._layout, name))
                    total += sum(size for key, size in sizes.items() if key not in counted)
                    counted.update(sizes)
            if total > max_size and not is_first:
                return place
        return len(newest_first)

    def _empty_the_bin(self) -> int:
        """Also finishes a removal that was interrupted. Gives the bytes of contents that went."""
        size = 0
        for name in self._names():
            if name.startswith("."):
                with locked(self._layout.undo), contextlib.suppress(FileNotFoundError):
                    size += sum(self._release(f"{self._folder}/{name}/kept"))
                shutil.rmtree(f"{self._folder}/{name}", ignore_errors=True)
        return size

    def _release(self, kept: str) -> Iterator[int]:
        for sha256 in os.listdir(kept):
            status = os.stat(f"{kept}/{sha256}")
            if status.st_nlink == 2:  # this link, and the one in `contents`
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(f"{self._layout.undo}/contents/{sha256}")
                yield status.st_size
            os.unlink(f"{kept}/{sha256}")


def _run_of(name: str) -> str:
    """A run's shelf and those of its undos go together."""
    return notes.run_of(name) or name


def _read_seal(shelf: Shelf) -> ShelfSeal | None:
    try:
        with open(f"{shelf.folder}/seal", encoding="ascii") as file:
            stored = json.load(file)
    except (FileNotFoundError, ValueError):  # a power cut can leave it empty
        return None
    return ShelfSeal(*(stored[field] for field in ShelfSeal._fields))


def _newest(seals: dict[str, ShelfSeal]) -> ShelfSeal:
    return max(seals.values(), key=lambda terms: terms.time)


def _sizes(shelf: Shelf) -> dict[str, int]:
    """Of each of its contents by hash, and of its journal. Nothing for a shelf with no step."""
    with os.scandir(f"{shelf.folder}/kept") as entries:
        sizes = {entry.name: entry.stat().st_size for entry in entries}
    steps = os.path.getsize(shelf.journal)
    return sizes | {shelf.journal: steps} if steps > journal.NO_STEPS else sizes
