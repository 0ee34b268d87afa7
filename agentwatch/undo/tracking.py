"""Follows files through steps: which name became which, and which names are one file.

It never looks at the disk, so it knows only what the steps name.
"""

import hashlib
import stat
from collections.abc import Iterable

from agentwatch.undo import extended
from agentwatch.undo.keeping.shelves import EMPTY
from agentwatch.undo.steps import DEVICES, FileState, Loss, Step, StepKind

Place = tuple["TrackedName", bytes]  # a folder, and a name in it


class TrackedFile:
    """An inode, as the steps found it and as they left it."""

    __slots__ = ("after", "appended", "before", "loss", "names", "steps", "target", "written")

    def __init__(self, state: FileState) -> None:
        self.before = self.after = state
        self.target = b""  # of a symlink
        self.written = False
        self.appended: str | None = None  # the added bytes' hash, if one append was all
        self.loss = Loss.NONE  # why it cannot be made `before` again
        self.names: list[TrackedName] = []
        self.steps: list[Step] = []  # those that changed the file itself, not a name

    def learn(self, sha256: str | None) -> None:
        """What it holds now has this hash."""
        if sha256 and sha256 != self.after.sha256:
            self.after = self.after._replace(sha256=sha256)
            if not self.written:
                self.before = self.before._replace(sha256=sha256)

    def lose(self, loss: Loss) -> None:
        """Losing a later version does no harm once the first is kept."""
        first_is_kept = self.written and self.before.sha256 is not None
        if loss and not self.loss and (loss >= Loss.EXTENDED_ATTRIBUTES or not first_is_kept):
            self.loss = loss


class TrackedName:
    """An entry of a folder, wherever it moves. Once deleted, it keeps its last place."""

    __slots__ = ("alive", "children", "file", "home", "origin", "place", "steps")

    def __init__(self, place: Place | None, origin: bytes | None) -> None:
        self.place = place  # None for the root
        self.origin = origin  # its path before the first step; None if a step made it
        self.home = None if origin is None else place
        self.alive = True
        self.children: dict[bytes, TrackedName] = {}
        self.file: TrackedFile | None = None  # None for a folder that is only on the way
        self.steps: list[Step] = []  # those that made, moved or deleted it

    @property
    def path(self) -> bytes:
        return path_of(self.place)


def path_of(place: Place | None) -> bytes:
    parts = []
    while place:
        folder, name = place
        parts.append(name)
        place = folder.place
    return b"/" + b"/".join(reversed(parts))


class NameTracker:
    def __init__(self, steps: Iterable[Step] = ()) -> None:
        self.names: list[TrackedName] = []  # that steps have named, in that order
        self._root = TrackedName(None, b"")
        self._folders: dict[bytes, TrackedName] = {}
        self._linked: dict[tuple[int, int], TrackedFile] = {}
        for step in steps:
            self.follow(step)

    def follow(self, step: Step) -> TrackedName:
        """Gives what was at the step's `path`, or has come to be there."""
        kind = step.kind
        if kind is StepKind.CREATE or kind is StepKind.LINK:
            return self._add(step)
        assert step.before
        name = self.find(step.path)
        file = self._file(name, step.before)
        if kind is StepKind.DELETE:
            self._delete(step, name, file)
        elif kind is StepKind.RENAME or kind is StepKind.EXCHANGE:
            self._move(step, name)
        else:
            _alter(step, file)
        return name

    def find(self, path: bytes) -> TrackedName:
        """What is there now. If no step has put it there, it was there from the start."""
        return self._child(*self._place(path))

    def _place(self, path: bytes) -> Place:
        above, _, name = path.rpartition(b"/")
        folder = self._folders.get(above)
        if folder is None:
            folder = self._root
            for part in above.split(b"/")[1:]:
                folder = self._child(folder, part)
            self._folders[above] = folder
        return folder, name

    def _child(self, folder: TrackedName, name: bytes) -> TrackedName:
        if name not in folder.children:
            above = folder.path if folder.origin is None else folder.origin
            folder.children[name] = TrackedName((folder, name), above + b"/" + name)
        return folder.children[name]

    def _file(self, name: TrackedName, state: FileState) -> TrackedFile:
        key = state.device, state.inode
        if name.file is None:
            file = self._linked.get(key) or TrackedFile(state._replace(sha256=None))
            self._join(name, file)
        assert name.file
        if state.links > 1 and not stat.S_ISDIR(state.mode):
            self._linked[key] = name.file
        return name.file

    def _join(self, name: TrackedName, file: TrackedFile) -> None:
        name.file = file
        file.names.append(name)
        self.names.append(name)

    def _add(self, step: Step) -> TrackedName:
        assert step.after
        name = TrackedName(self._place(step.path), None)
        if step.kind is StepKind.LINK and step.other:
            file = self._file(self.find(step.other), step.after)
        elif step.kind is StepKind.LINK:
            key = step.after.device, step.after.inode
            if key not in self._linked or not any(each.alive for each in self._linked[key].names):
                self._linked[key] = TrackedFile(step.after)
            file = self._linked[key]
        else:
            self._linked.pop((step.after.device, step.after.inode), None)
            file = TrackedFile(step.after)
            if stat.S_ISREG(step.after.mode) and not step.after.size:
                file.learn(EMPTY)
            _learn_target(step, file)
        if step.loss is Loss.UNSEEN:
            file.lose(step.loss)
        self._join(name, file)
        self._put(name, name.place, step)
        return name

    def _delete(self, step: Step, name: TrackedName, file: TrackedFile) -> None:
        assert step.before
        file.lose(step.loss)
        if stat.S_IFMT(step.before.mode) in DEVICES:
            file.lose(Loss.DEVICE)
        if step.extended:
            file.lose(extended.loss_of(step.extended))
        file.learn(step.before.sha256)
        _learn_target(step, file)
        self._take(name)
        name.alive = False
        name.steps.append(step)
        if step.before.links <= 1:
            self._linked.pop((step.before.device, step.before.inode), None)

    def _move(self, step: Step, name: TrackedName) -> None:
        source, destination = name.place, self._place(step.other)
        self._take(name)
        if step.kind is StepKind.EXCHANGE:
            assert step.after
            other = self._child(*destination)
            self._file(other, step.after)
            self._take(other)
            self._put(other, source, step)
        self._put(name, destination, step)

    def _take(self, name: TrackedName) -> None:
        assert name.place and name.file
        folder, entry = name.place
        del folder.children[entry]
        if stat.S_ISDIR(name.file.after.mode):
            self._folders.clear()

    def _put(self, name: TrackedName, place: Place | None, step: Step) -> None:
        assert place
        folder, entry = name.place = place
        if gone := folder.children.get(entry):  # by a step that is not among these
            gone.alive = False
            self._folders.clear()
        folder.children[entry] = name
        name.steps.append(step)


def _learn_target(step: Step, file: TrackedFile) -> None:
    if stat.S_ISLNK(file.after.mode):
        file.target = step.other
        file.learn(hashlib.sha256(step.other).hexdigest())


def _alter(step: Step, file: TrackedFile) -> None:
    before, after = step.before, step.after
    assert before and after
    file.lose(step.loss)
    file.steps.append(step)
    if step.kind is StepKind.ATTRIBUTES:
        file.after = file.after._replace(mode=after.mode, uid=after.uid, gid=after.gid)
        return
    if not file.written:  # an earlier step may have met the file half written
        file.before = file.before._replace(size=before.size)
    if step.kind is StepKind.WRITE:
        file.learn(before.sha256)
    appends = step.kind is StepKind.APPEND
    file.appended = after.sha256 if appends and not file.written else None
    file.written = True
    whole = after.sha256 if step.kind is StepKind.WRITE else None
    file.after = file.after._replace(size=after.size, sha256=whole)
