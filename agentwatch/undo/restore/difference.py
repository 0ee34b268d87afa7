"""How a rewound overlay differs from the disk: the least that an undo has to do."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from agentwatch.undo.git_folders import git_folder_of
from agentwatch.undo.restore.contents import size_of
from agentwatch.undo.restore.findings import Obstacle, UndoAction
from agentwatch.undo.restore.overlay import Inode, Slot, joined
from agentwatch.undo.restore.rewinding import GONE, NOT_KEPT, Rewinder
from agentwatch.undo.steps import DEVICES

PathTest = Callable[[bytes], bool]

_NAMED_IN_A_FOLDER = 20


class Placed(NamedTuple):
    slot: Slot
    inode: Inode
    path: bytes


class DiskDifference:
    """`is_left` tells of a path that undo leaves alone, such as one that the policy skips.

    `is_cache` tells of those among them that nobody expects an undo to remove.
    """

    def __init__(self, rewinder: Rewinder, is_left: PathTest, is_cache: PathTest) -> None:
        self._rewinder, self._overlay = rewinder, rewinder.overlay
        self._reader = rewinder.reader
        self.conflicts = list(rewinder.conflicts)
        self.losses: list[Obstacle] = []
        self.left: set[int] = set()  # the steps that are not taken back after all
        self._drop_needless()
        self._note_what_stays(is_left, is_cache)

        self.tree = _walk(self._overlay.root)  # each folder before what it holds
        self.arrivals = [each for each in self.tree if _on_disk(each.slot) is not each.inode]
        found = list(self._overlay.found.values())
        self.departures = [
            Placed(Slot(folder, name), inode, joined(folder.path_on_disk(), name))
            for folder in found
            for name, wanted in folder.wanted.items()
            if (inode := folder.on_disk.get(name)) and inode is not wanted
        ]
        arriving = {each.inode for each in self.arrivals}
        for inode in found:
            if inode.handle and not inode.slots and inode not in arriving:
                self._leave_nameless(inode)
        self.rewritten = [inode for inode in found if inode.links and self._needs_writing(inode)]
        self.adjusted = [inode for inode in found if inode.links and self._needs_adjusting(inode)]
        changed = [each.inode for each in (*self.arrivals, *self.departures)]
        for inode in (*changed, *self.rewritten, *self.adjusted):
            if inode.conflict:
                self.conflicts.append(inode.conflict)
        for inode in (*found, *(each.inode for each in self.arrivals)):
            if inode.links and inode.loss and inode.loss.reason != GONE:
                self.losses.append(inode.loss)

    def actions(self) -> list[UndoAction]:
        paths = {each.inode: each.path for each in self.tree}
        leaving: dict[Inode, list[bytes]] = {}
        for _, inode, path in self.departures:
            leaving.setdefault(inode, []).append(path)
        actions, made = [], set()
        for _, inode, path in self.arrivals:
            if leaving.get(inode):
                old = os.fsdecode(leaving[inode].pop())
                actions.append(UndoAction("move back", old, os.fsdecode(path)))
            else:
                made.add(path)
        removed = {path for own in leaving.values() for path in own}
        actions += (UndoAction("revert", os.fsdecode(path)) for path in made & removed)
        actions += (UndoAction("restore", os.fsdecode(path)) for path in made - removed)
        actions += (UndoAction("remove", os.fsdecode(path)) for path in removed - made)
        rewritten = set(self.rewritten)
        for inode in rewritten.union(self.adjusted):
            shown = os.fsdecode(paths.get(inode) or inode.path_on_disk())
            actions.append(UndoAction("revert" if inode in rewritten else "attributes", shown))
        return sorted(actions, key=lambda action: (git_folder_of(action.path) or "", action.path))

    def _drop_needless(self) -> None:
        """What cannot be made, and what would only be replaced by its equal."""
        tree = _walk(self._overlay.root)
        placed = Counter(inode for slot, inode, _ in tree if _on_disk(slot) is not inode)
        for slot, inode, path in reversed(tree):
            if inode.found:
                continue
            there = _on_disk(slot)
            spare = there if there and not there.is_folder and not placed[there] else None
            if spare and placed[inode] == 1 and self._is_equal(spare, inode):
                self._put_back(slot, spare)
            elif not self._can_make(inode, path):
                if inode not in self._rewinder.implied:
                    self._lose(inode)
                if spare:
                    self.left.update(spare.steps)
                self._put_back(slot, spare)

    def _leave_nameless(self, inode: Inode) -> None:
        """A file that was changed through a link which is gone again, and then moved."""
        assert inode.found
        if inode.contents != inode.as_found or inode.state[:3] != inode.found[:3]:
            inode.loss = Obstacle(os.fsdecode(inode.path), "its other name is not known")
        inode.leave_as_found()

    def _put_back(self, slot: Slot, inode: Inode | None) -> None:
        if inode and not inode.links:
            inode.leave_as_found()
        self._overlay.put(slot, inode)

    def _is_equal(self, inode: Inode, new: Inode) -> bool:
        found = inode.found
        if not found or found.links > 1 or found[:3] != new.state[:3] or new.loss:
            return False
        if inode.is_file:
            is_same = self._reader.are_equal(inode.as_found, new.contents)
            return is_same and self._overlay.extended_of(inode) == new.extended
        return inode.target == new.target

    def _can_make(self, inode: Inode, path: bytes) -> bool:
        if inode.is_file:
            return self._has_contents(inode, path)
        if inode.is_folder and any(inode.children()):
            return True
        is_gone = inode.loss is not None and inode.loss.reason == GONE
        return not is_gone and inode.kind not in DEVICES

    def _has_contents(self, inode: Inode, path: bytes) -> bool:
        if inode.contents and not self._reader.are_sound(inode.contents):
            inode.contents, inode.loss = None, Obstacle(os.fsdecode(path), NOT_KEPT)
        return inode.contents is not None

    def _needs_adjusting(self, inode: Inode) -> bool:
        assert inode.found
        if inode.state[:3] != inode.found[:3]:
            return True
        return bool(inode.extended) and inode.extended != self._overlay.extended_of(inode)

    def _needs_writing(self, inode: Inode) -> bool:
        contents, as_found = inode.contents, inode.as_found
        if as_found is None or contents == as_found:
            return False
        if not self._has_contents(inode, inode.path_on_disk()):
            self.left.update(inode.steps)
            return False
        assert contents is not None
        if contents and contents[0].source is inode:
            return size_of(contents) != contents[0].size or not contents[0].is_all
        return not self._reader.are_equal(contents, as_found)

    def _lose(self, inode: Inode) -> None:
        self.left.update(inode.steps)
        self.losses += filter(None, [inode.loss])
        self.conflicts += filter(None, [inode.conflict])

    def _note_what_stays(self, is_left: PathTest, is_cache: PathTest) -> None:
        rewinder = self._rewinder
        for inode in rewinder.homeless:
            self._lose(inode)
        for folder in rewinder.blocked.values():
            if inside := [inode for _, inode, _ in _walk(folder) if inode not in rewinder.implied]:
                assert folder.loss
                self.conflicts.append(folder.loss)
                self.losses.append(folder.loss)
                self.left.update(index for inode in inside for index in inode.steps)
        for folder, path in rewinder.not_empty.items():
            self.left.update(folder.steps)
            if strangers := list(self._strangers(folder)):
                where = folder.path_on_disk() if folder.found else path
                paths = [joined(where, name) for name in strangers]
                added = [each for each in paths if not is_left(each)]
                reason = "it has been added since, in a folder that was to go"
                self.conflicts += (
                    Obstacle(os.fsdecode(each), reason) for each in added[:_NAMED_IN_A_FOLDER]
                )
                reason = "the folder stays, as it holds what undo does not touch"
                if not all(map(is_cache, paths)):
                    self.losses.append(Obstacle(os.fsdecode(where), reason))

    def _strangers(self, folder: Inode) -> Iterator[bytes]:
        for name in self._overlay.names(folder):
            if self._overlay.at(Slot(folder, name)) not in self._rewinder.not_empty:
                yield name


def _on_disk(slot: Slot) -> Inode | None:
    return slot.folder.on_disk.get(slot.name)


def _walk(top: Inode) -> list[Placed]:
    tree, folders, seen = [], [(top, b"/")], {top}
    for folder, above in folders:
        for name, inode in folder.children():
            tree.append(Placed(Slot(folder, name), inode, joined(above, name)))
            if inode.is_folder and inode not in seen:  # a bind mount can show it twice
                seen.add(inode)
                folders.append((inode, tree[-1].path))
    return tree
