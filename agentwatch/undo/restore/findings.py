"""What an undo tells a person, before and after. Paths are exact: make them inert to show them."""

from typing import Literal, NamedTuple

from agentwatch.records.change import FileChange

Remedy = Literal["restore", "remove", "move back", "revert", "attributes"]


class UndoAction(NamedTuple):
    remedy: Remedy
    path: str
    new_path: str | None = None  # where it moves to


class Obstacle(NamedTuple):
    path: str
    reason: str


class UndoPreview(NamedTuple):
    actions: list[UndoAction]
    conflicts: list[Obstacle]  # changed since. Any one stops an undo that is not forced.
    barriers: list[Obstacle]  # what cannot be kept first, or not changed. These stop any undo.
    losses: list[Obstacle]  # files that cannot be taken back, and are left as they are
    warnings: list[str]  # what else stays, such as network requests


class UndoResult(NamedTuple):
    preview: UndoPreview  # as it was just before the first change
    stopped: bool  # by conflicts or barriers, with nothing changed
    id: str | None  # what `--run` takes to undo this undo. None if it had nothing to change.
    changes: list[FileChange]  # what it did, with hashes
