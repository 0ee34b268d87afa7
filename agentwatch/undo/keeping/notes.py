"""What each undo was asked to take back. What it did is in the journal on its own shelf."""

import json
import os
import re
from typing import NamedTuple

from agentwatch.core.layout import Layout
from agentwatch.undo.keeping.shelves import Shelf

_ID = re.compile(r"([0-9a-f]+)-undo([0-9]+)")


class UndoNote(NamedTuple):
    id: str  # also the name of its shelf: the run's id, and a count
    of: str  # the id of the run, or of the undo that it takes back
    steps: list[int]  # their places in that journal
    made: int  # how many steps its own journal has
    finished: int | None  # in nanoseconds since 1970. None if it was interrupted.
    # Of each file that had hard links and was made anew: its old device and inode number, its new
    # ones, and its handle in hex.
    remade: list[tuple[int, int, int, int, str]]


def run_of(name: str) -> str | None:
    """The run's id, if `name` is an undo's."""
    match = _ID.fullmatch(name)
    return match[1] if match else None


def read_all(layout: Layout, run_id: str) -> list[UndoNote]:
    """The oldest first."""
    notes = []
    for name in _names(layout, run_id):
        try:
            with open(Shelf(layout, name).note, "rb") as file:
                notes.append(UndoNote(**json.load(file)))
        except FileNotFoundError:  # it never got as far as a change
            continue
    return notes


def next_id(layout: Layout, run_id: str) -> str:
    return f"{run_id}-undo{max(map(_count, _names(layout, run_id)), default=0) + 1}"


def save(layout: Layout, note: UndoNote) -> None:
    path = Shelf(layout, note.id).note
    with open(path + ".new", "w", encoding="ascii") as file:
        json.dump(note._asdict(), file)
        file.flush()
        os.fsync(file.fileno())
    os.rename(path + ".new", path)


def undone_steps(notes: list[UndoNote], of: str) -> set[int]:
    """The steps of a run or an undo that are taken back now."""
    undone: set[int] = set()
    for note in notes:
        if note.of != of or not note.finished:
            continue
        if not note.made or len(undone_steps(notes, note.id)) < note.made:
            undone.update(note.steps)
    return undone


def handles_of_remade(notes: list[UndoNote]) -> dict[tuple[int, int], list[bytes]]:
    """By a file's device and inode number, those made in its place. The latest comes first."""
    handles: dict[tuple[int, int], list[bytes]] = {}
    for note in reversed(notes):
        for old_device, old_inode, device, inode, handle in note.remade:
            known = handles.get((old_device, old_inode), []) + handles.get((device, inode), [])
            handles[old_device, old_inode] = list(dict.fromkeys([*known, bytes.fromhex(handle)]))
    return handles


def _names(layout: Layout, run_id: str) -> list[str]:
    try:
        names = os.listdir(f"{layout.undo}/shelves")
    except FileNotFoundError:
        return []
    return sorted((name for name in names if run_of(name) == run_id), key=_count)


def _count(name: str) -> int:
    return int(name.rpartition("-undo")[2])
