"""What steps come to, taken together. A file that was saved by way of another is `modified`."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from agentwatch.records import times, values
from agentwatch.records.change import ChangeKind, FileChange, FileType
from agentwatch.undo.steps import FileState, Loss, Step
from agentwatch.undo.tracking import NameTracker, TrackedFile, TrackedName, path_of

LOSSES = {
    Loss.OVER_LIMIT: "it did not fit within undo's max_size, so it was not kept",
    Loss.DISK_FULL: "the disk was full, so it was not kept",
    Loss.UNREADABLE: "it could not be read, so it was not kept",
    Loss.EXTENDED_ATTRIBUTES: "its extended attributes or flags were not kept",
    Loss.UNSEEN: "a change to it was not seen in time to keep it",
    Loss.DEVICE: "it was a device, which undo does not make",
}
_TYPES: dict[int, FileType] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "symlink",
}


class FileVersion(NamedTuple):
    path: bytes
    state: FileState
    file: TrackedFile


class NetDifference(NamedTuple):
    """One file before and after. The paths also differ if only a folder above it has moved."""

    old: FileVersion | None
    new: FileVersion | None
    moved: bool
    steps: list[Step]

    @property
    def modified(self) -> bool:
        """Whether it is there before and after, with other contents."""
        old, new = self.old, self.new
        if not old or not new:
            return False
        if old.file is new.file and not old.file.written:
            return False
        if stat.S_IFMT(old.state.mode) not in (stat.S_IFREG, stat.S_IFLNK):
            return False
        return old.state.sha256 is None or old.state.sha256 != new.state.sha256


def net_changes(steps: Iterable[Step]) -> dict[int, list[FileChange]]:
    """Each call's changes, by the store's number of the call, and 0 for outside calls.

    `run`, `call`, `call_uid` and `tool` are left for the caller to fill in.
    """
    return {
        call: [change for each in differences(own) for change in changes_of(each)]
        for call, own in by_call(steps).items()
    }


def by_call(steps: Iterable[Step]) -> dict[int, list[Step]]:
    calls = defaultdict(list)
    for step in steps:
        for call in step.calls or (0,):
            calls[call].append(step)
    return calls


def differences(steps: Iterable[Step]) -> list[NetDifference]:
    """One for each name that the steps touch and that is there before or after, changed or not."""
    names = NameTracker(steps).names
    # A deleted file is paired with a new one of its type that lies where it would lie now.
    deleted = {
        (path_of(name.home), _type(name)): name for name in names if name.home and not name.alive
    }
    replaced = {
        name: gone
        for name in (names if deleted else ())
        if name.alive and not name.home and (gone := deleted.get((name.path, _type(name))))
    }
    paired = set(replaced.values())
    found = []
    for name in names:
        if name in paired or not (name.alive or name.home):
            continue
        assert name.file
        first, old, new = replaced.get(name, name), None, None
        assert first.file
        steps = name.steps + name.file.steps
        if first is not name:
            steps += first.steps + first.file.steps
        if first.origin is not None:
            old = FileVersion(first.origin, first.file.before, first.file)
        if name.alive:
            new = FileVersion(name.path, name.file.after, name.file)
        moved = bool(name.home and new and name.place != name.home and new.path != name.origin)
        if steps:
            found.append(NetDifference(old, new, moved, steps))
    return found


def changes_of(difference: NetDifference) -> Iterator[FileChange]:
    """None, one, or for a file that was renamed and also changed, two."""
    old, new = difference.old, difference.new
    if not old or not new:
        either = old or new
        assert either
        lost = either.file.loss if old or either.file.loss is Loss.UNSEEN else Loss.NONE
        yield _change(difference, "deleted" if old else "created", either.path, lost)
        return
    if difference.moved:
        yield _change(difference, "renamed", old.path, Loss.NONE, new_path=os.fsdecode(new.path))
    lost = old.file.loss
    if difference.modified:
        yield _change(difference, "modified", new.path, lost)
    elif old.state[:3] != new.state[:3] or lost is Loss.EXTENDED_ATTRIBUTES:
        yield _change(difference, "attributes", new.path, lost)


def _change(
    difference: NetDifference, kind: ChangeKind, path: bytes, loss: Loss, **more: str
) -> FileChange:
    old, new, _, steps = difference
    change = FileChange.from_json(
        values.with_exact({"path": os.fsdecode(path), **more})
        | {"time": times.show(max(step.time for step in steps))}
        | {"change": kind, "undoable": not loss, "reason": LOSSES.get(loss)}
    )
    change.shared = any(len(step.calls) > 1 for step in steps)
    if old:
        change.type, change.mode_before, change.size_before = _described(old.state)
        change.sha256_before = old.state.sha256
    if new:
        change.type, change.mode_after, change.size_after = _described(new.state)
        change.sha256_after, change.sha256_appended = new.state.sha256, new.file.appended
    return change


def _described(state: FileState) -> tuple[FileType, str, int | None]:
    kind = _TYPES.get(stat.S_IFMT(state.mode), "other")
    return kind, f"{stat.S_IMODE(state.mode):03o}", state.size if kind == "file" else None


def _type(name: TrackedName) -> int:
    assert name.file
    return stat.S_IFMT(name.file.after.mode)
