"""Takes steps back on an overlay, the last one first.

Where the overlay is not as a step left it, that is noted as a conflict, and the step is taken back
all the same, as `--force` would.
"""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence

from agentwatch.undo import extended
from agentwatch.undo.net import LOSSES
from agentwatch.undo.restore.contents import ContentsReader, cut, size_of
from agentwatch.undo.restore.findings import Obstacle
from agentwatch.undo.restore.overlay import Inode, Overlay, Slot
from agentwatch.undo.steps import DEVICES, FileState, Loss, Step, StepKind

CHANGED = "it has changed since"
GONE = "it has been deleted or moved since"
NOT_KEPT = "what was kept of it is gone or damaged"
_IN_THE_WAY = "something else has been put there since"
_UNKNOWN = "what the run left in it was not recorded, so it may have changed since"

FileId = tuple[int, int]


class Rewinder:
    """`remade`: the handles of the files that earlier undos made in place of those in steps.

    `quiet_since`: neither the run nor an undo has changed anything after this time.
    """

    def __init__(
        self,
        overlay: Overlay,
        reader: ContentsReader,
        remade: Mapping[FileId, Sequence[bytes]],
        quiet_since: int,
    ) -> None:
        self.overlay, self.reader = overlay, reader
        self._remade, self._quiet_since = remade, quiet_since
        self.conflicts: list[Obstacle] = []  # that count whatever the undo comes to change
        self.homeless: list[Inode] = []  # that could not be put back, each with its loss
        self.implied: set[Inode] = set()  # folders that are missing on the way to a step's path
        self.blocked: dict[Inode, Inode] = {}  # no folder, and a stand-in for the one expected
        self.not_empty: dict[Inode, bytes] = {}  # folders that steps made, with their paths
        self.by_id: dict[FileId, Inode] = {}
        self._astray: set[Inode] = set()  # those stand-ins, and the folders in them
        self._displaced: dict[Slot, Inode] = {}
        self._moved: dict[Slot, Inode] = {}  # folders that stay under a later name
        self._later: dict[bytes, str] = {}  # who changed a path, in steps that stay
        self._later_inside: dict[bytes, str] = {}
        self._index: list[int] = []
        # By a deletion's index: what its file has been put back to, through another of its names.
        self.put_back: dict[int, FileState] = {}

    def pass_over(self, step: Step, who: str) -> None:
        """A step that stays."""
        moves = step.kind in (StepKind.RENAME, StepKind.EXCHANGE)
        for path in (step.path, step.other) if moves else (step.path,):
            self._later[path] = who
            while (path := os.path.dirname(path)) != b"/" and path not in self._later_inside:
                self._later_inside[path] = who
        if not moves:
            return
        ways = (step.before, step.path, step.other), (step.after, step.other, step.path)
        folders = {}
        for state, old, new in ways:
            if state and stat.S_ISDIR(state.mode):
                there = self._slot(new)
                folders[self._slot(old)] = self._moved.pop(there, None) or self.overlay.at(there)
        self._moved.update(
            {slot: each for slot, each in folders.items() if each and each.is_folder}
        )

    def revert(self, step: Step, index: int | None = None) -> None:
        self._index = [] if index is None else [index]
        kind = step.kind
        if kind is StepKind.CREATE or kind is StepKind.LINK:
            self._remove(step)
        elif kind is StepKind.DELETE:
            self._bring_back(step)
        elif kind is StepKind.RENAME:
            self._move_back(step)
        elif kind is StepKind.EXCHANGE:
            self._swap_back(step)
        elif kind is StepKind.ATTRIBUTES:
            self._reset_attributes(step)
        else:
            self._reset_contents(step)

    def _remove(self, step: Step) -> None:
        made, path, slot = step.after, step.path, self._slot(step.path)
        assert made
        self._moved.pop(slot, None)
        if step.kind is StepKind.CREATE:
            self.by_id.pop(_id(made), None)
        inode = self.overlay.at(slot)
        if inode is None:
            self._blame(path)
            return
        inode.steps += self._index
        if not self._is_as_made(inode, step):
            self._differs(inode, path, CHANGED)
        if inode.is_folder and self.overlay.names(inode):
            self.not_empty[inode] = path
            return
        self.overlay.put(slot, self._displaced.pop(slot, None))
        if step.kind is StepKind.CREATE:  # a name that it was given later keeps what it holds
            inode.leave_as_found()
            inode.loss = None
        else:
            self.by_id[_id(made)] = inode

    def _is_as_made(self, inode: Inode, step: Step) -> bool:
        made = step.after
        assert made
        if inode.kind != stat.S_IFMT(made.mode):
            return False
        if step.kind is StepKind.LINK and not step.other and inode.is_file:
            if made.sha256 is None:
                return inode.links > 1 or self._holds(inode, made)
            return inode.contents is None or self._holds(inode, made)
        if step.kind is StepKind.LINK:
            twin = self.overlay.find(step.other)
            return inode.links > 1 or bool(
                twin and self.reader.are_equal(twin.contents, inode.contents)
            )
        if inode.is_file:
            # An undo writes its step first, and so knows neither the inode nor the mode for sure.
            same_mode = not made.inode or inode.state.mode & 0o777 == made.mode & 0o777
            return same_mode and not size_of(inode.contents or ())
        return inode.kind != stat.S_IFLNK or inode.target == step.other

    def _bring_back(self, step: Step) -> None:
        state, path, slot = step.before, step.path, self._slot(step.path)
        assert state
        if stat.S_ISDIR(state.mode) and self._reuse_folder(slot, state, step):
            self._give_extended(self.overlay.at(slot), step)
            return
        inode = self._other_link(step, slot.folder)
        if inode is None:
            inode = Inode(state)
            if inode.is_file:
                self._fill(inode, step)
            elif inode.kind == stat.S_IFLNK:
                inode.target = step.other
            elif inode.kind in DEVICES:
                inode.loss = _about(path, LOSSES[Loss.DEVICE])
            self._give_extended(inode, step)
        self.by_id[_id(state)] = inode
        inode.steps += self._index
        if self.overlay.at(slot) is not inode and not self._place(slot, inode, path):
            self.homeless.append(Inode(state, steps=[*self._index], loss=_about(path, _IN_THE_WAY)))

    @staticmethod
    def _give_extended(inode: Inode | None, step: Step) -> None:
        assert inode
        inode.extended = step.extended
        if loss := extended.loss_of(step.extended):
            inode.loss = inode.loss or _about(step.path, LOSSES[loss])

    def _reuse_folder(self, slot: Slot, state: FileState, step: Step) -> bool:
        """A folder that is there serves as well as a new one, and someone's shell may be in it."""
        folder = self.overlay.at(slot)
        if folder is None and (removed := slot.folder.on_disk.get(slot.name)) and not removed.links:
            is_alike = removed.is_folder and self.overlay.extended_of(removed) == step.extended
            folder = removed if is_alike else None
        if folder is None or not folder.is_folder:
            return False
        if folder.links and folder.found and folder not in self.not_empty:
            folder.conflict = folder.conflict or _about(step.path, _IN_THE_WAY)
        else:
            folder.state, folder.conflict, folder.loss = state, None, None
            self.not_empty.pop(folder, None)
            self.implied.discard(folder)
        folder.steps += self._index
        self.overlay.put(slot, folder)
        return True

    def _other_link(self, step: Step, near: Inode) -> Inode | None:
        """The file that lost this name, if it has another and still holds the same."""
        state = step.before
        assert state
        if state.links < 2 or stat.S_ISDIR(state.mode):
            return None
        put_back = self.put_back.get(self._index[0]) if self._index else None
        for inode in self._candidates(step, near):
            if inode.kind != stat.S_IFMT(state.mode):
                continue
            if not inode.is_file or self._holds(inode, state):
                return inode
            if put_back and self._holds(inode, put_back, strict=False):
                return inode
        return None

    def _candidates(self, step: Step, near: Inode) -> Iterator[Inode]:
        state = step.before
        assert state
        if _id(state) in self.by_id:
            yield self.by_id[_id(state)]
        if not stat.S_ISREG(state.mode):
            return
        folder, path = near, step.path
        while not folder.found:
            path = os.path.dirname(path)
            folder = self._slot(path).folder
        for handle in filter(None, (step.other, *self._remade.get(_id(state), ()))):
            inode = self.overlay.by_handle(folder, handle)
            if inode and not self.reader.is_on_the_shelf(inode):
                yield inode

    def _move_back(self, step: Step) -> None:
        state, there = step.before, self._slot(step.other)
        assert state
        self._moved.pop(there, None)
        if self.overlay.at(there) is None:
            back = self.overlay.at(self._slot(step.path))
            if back and back.found and back.found.inode == state.inode:
                return  # someone has moved it back
        inode = self._moving(there, state, step.other)
        self.overlay.put(there, None)
        home = self._slot(step.path)
        if home.folder in self._astray:
            self.conflicts.append(_about(step.path, _IN_THE_WAY))
        elif self._place(home, inode, step.path):
            self.overlay.put(there, self._displaced.pop(there, None))
            return
        self.overlay.put(there, inode)
        self.homeless.append(
            Inode(state, steps=[*self._index], loss=_about(step.path, _IN_THE_WAY))
        )
        if inode.is_folder:
            self._moved[home] = inode

    def _swap_back(self, step: Step) -> None:
        assert step.before and step.after
        here, there = self._slot(step.path), self._slot(step.other)
        if not self._astray.isdisjoint((here.folder, there.folder)):
            lost = _about(step.path, _IN_THE_WAY)
            self.homeless.append(Inode(step.before, steps=[*self._index], conflict=lost, loss=lost))
            return
        first = self._moving(there, step.before, step.other)
        second = self._moving(here, step.after, step.path)
        self.overlay.put(here, first)
        self.overlay.put(there, second)

    def _moving(self, slot: Slot, state: FileState, path: bytes) -> Inode:
        inode = self._expected(slot, state, path)
        if not self._blame(path) and path in self._later_inside:
            who = self._later_inside[path]
            self.conflicts.append(_about(path, f"{who} changed something in it afterwards"))
        # A rename hashes nothing, so the times have to tell.
        untouched = inode.is_file and inode.found and inode.contents == inode.as_found
        if untouched and inode.ctime > self._quiet_since and inode.state.mtime != state.mtime:
            self._differs(inode, path, CHANGED)
        return inode

    def _reset_attributes(self, step: Step) -> None:
        before, after = step.before, step.after
        assert before and after
        inode = self._own(self._slot(step.path), after, step.path)
        if step.loss:
            inode.loss = inode.loss or _about(step.path, LOSSES[step.loss])
            return
        # A write clears the set-id bits, and no step tells of that.
        if (inode.state.mode ^ after.mode) & 0o1777 or inode.state[1:3] != after[1:3]:
            self._differs(inode, step.path, "its mode or owner has changed since")
        if inode.kind == stat.S_IFMT(before.mode):
            inode.state = inode.state._replace(mode=before.mode, uid=before.uid, gid=before.gid)

    def _reset_contents(self, step: Step) -> None:
        before, after, path = step.before, step.after, step.path
        assert before and after
        inode = self._own(self._slot(path), before, path)
        if not inode.is_file:
            self.homeless.append(
                Inode(before, steps=[*self._index], loss=_about(path, _IN_THE_WAY))
            )
            return
        was, start = inode.contents, before.size if step.kind is StepKind.APPEND else 0
        if was is not None and not self._holds(inode, after, start, step.kind is not StepKind.CUT):
            unknown = after.sha256 is None and after[6:8] == before[6:8]
            self._differs(inode, path, _UNKNOWN if unknown else CHANGED)
        inode.state = inode.state._replace(mtime=before.mtime)
        if step.kind is StepKind.WRITE or step.loss:
            self._fill(inode, step)
        elif was is not None:
            inode.contents = cut(was, after.size)
            if size_of(was) < after.size or not self._holds(inode, after, start, strict=False):
                inode.contents = None
                inode.loss = _about(path, "only its end was kept, and it has been rewritten since")
            elif step.kind is StepKind.APPEND:
                inode.contents = cut(was, start)
            elif (end := self.reader.kept(before.sha256)) is not None:
                inode.contents += end
            else:
                inode.contents, inode.loss = None, _about(path, NOT_KEPT)

    def _fill(self, inode: Inode, step: Step) -> None:
        """With what the step found in it."""
        assert step.before
        kept = None if step.loss else self.reader.kept(step.before.sha256)
        if kept is None:
            inode.loss = _about(step.path, LOSSES.get(step.loss, NOT_KEPT))
        elif inode.loss and inode.loss.reason != LOSSES[Loss.EXTENDED_ATTRIBUTES]:
            inode.loss = None
        inode.contents = kept

    def _holds(self, inode: Inode, state: FileState, start: int = 0, strict: bool = True) -> bool:
        """With no hash to go by, the size has to tell, and if `strict` the time too."""
        if inode.contents is None or size_of(inode.contents) != state.size:
            return False
        if state.sha256 is None:
            return not strict or inode.state.mtime == state.mtime
        return self.reader.sha256(inode.contents, start) == state.sha256

    def _own(self, slot: Slot, state: FileState, path: bytes) -> Inode:
        """What is to be changed in place. That is never a link to some other file."""
        inode = self._moved.get(slot) or self.overlay.at(slot)
        if inode and not inode.is_folder and not self._may_stand_for(inode, state, slot.folder):
            self._place(slot, self._missing(state, path), path)
        return self._expected(slot, state, path)

    def _may_stand_for(self, inode: Inode, state: FileState, near: Inode) -> bool:
        found = inode.found
        if inode.kind != stat.S_IFMT(state.mode):
            return False
        if not found or found.links == 1 or found.inode == state.inode or inode.links == 1:
            return True
        near = inode.slots[0].folder if inode.slots else near
        handles = self._remade.get(_id(state), ())
        return self.by_id.get(_id(state)) is inode or any(
            self.overlay.by_handle(near, handle) is inode for handle in handles
        )

    def _expected(self, slot: Slot, state: FileState, path: bytes) -> Inode:
        inode = self._moved.get(slot) or self.overlay.at(slot)
        if inode is None or inode in self.implied:
            self._blame(path)
            if inode is None:
                self.overlay.put(slot, inode := self._missing(state, path))
            self.implied.discard(inode)
        elif inode.kind != stat.S_IFMT(state.mode):
            self._differs(inode, path, _IN_THE_WAY)
        self.by_id[_id(state)] = inode
        inode.steps += self._index
        inode.path = path
        return inode

    @staticmethod
    def _missing(state: FileState, path: bytes) -> Inode:
        return Inode(state, conflict=_about(path, GONE), loss=_about(path, GONE))

    def _place(self, slot: Slot, inode: Inode, path: bytes) -> bool:
        """False if a folder that holds something is in the way."""
        if other := self.overlay.at(slot):
            if other.is_folder and self.overlay.names(other):
                self.conflicts.append(_about(path, _IN_THE_WAY))
                return False
            self._differs(other, path, _IN_THE_WAY)
            self._displaced[slot] = other
        self.overlay.put(slot, inode)
        return True

    def _slot(self, path: bytes) -> Slot:
        folder, (*way, last) = self.overlay.root, path.split(b"/")[1:]
        for depth, name in enumerate(way, 1):
            slot = Slot(folder, name)
            inode = self._moved.get(slot) or self.overlay.at(slot)
            if inode is None or not inode.is_folder:
                inode = self._folder_for(slot, inode, b"/" + b"/".join(way[:depth]))
            if folder in self._astray:
                self._astray.add(inode)
            folder = inode
        return Slot(folder, last)

    def _folder_for(self, slot: Slot, other: Inode | None, path: bytes) -> Inode:
        state = slot.folder.state._replace(
            mode=slot.folder.state.mode & ~0o1022, uid=os.geteuid(), gid=os.getegid(), mtime=0
        )
        folder = self._missing(state, path)
        if other:
            what = "a symlink" if other.kind == stat.S_IFLNK else "a file"
            folder.loss = _about(path, f"it was a folder and is {what} now")
            self._astray.add(self.blocked.setdefault(other, folder))
            return self.blocked[other]
        self.implied.add(folder)
        self.overlay.put(slot, folder)
        return folder

    def _differs(self, inode: Inode, path: bytes, reason: str) -> None:
        if not self._blame(path):
            inode.conflict = inode.conflict or _about(path, reason)

    def _blame(self, path: bytes) -> bool:
        """Whether a later step that stays has changed this path, which is then a conflict."""
        if path in self._later:
            self.conflicts.append(_about(path, f"{self._later[path]} changed it afterwards"))
        return path in self._later


def _id(state: FileState) -> FileId:
    return state.device, state.inode


def _about(path: bytes, reason: str) -> Obstacle:
    return Obstacle(os.fsdecode(path), reason)
