"""The disk as it is to be, laid over the disk as it is. Only what is asked for is looked at.

Every look goes one name at a time from a pinned folder, so no symlink is ever followed.
"""

import contextlib
import os
import stat
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from agentwatch.core.linux import syscalls
from agentwatch.undo import extended
from agentwatch.undo.file_states import state_of
from agentwatch.undo.restore import rights
from agentwatch.undo.restore.findings import Obstacle
from agentwatch.undo.steps import FileState

_PINNED_FOLDERS = 64
_PIN = os.O_PATH | os.O_NOFOLLOW


class Slot(NamedTuple):
    folder: "Inode"
    name: bytes


class Piece(NamedTuple):
    """The first bytes of kept contents, named by their hash, or of a file on the disk."""

    source: "str | Inode"
    size: int
    is_all: bool = True


Contents = tuple[Piece, ...]


@dataclass(slots=True, eq=False)
class Inode:
    state: FileState  # as it is to be. Its size and hash are those of `contents`, not these.
    found: FileState | None = None  # None if it is not on the disk
    ctime: int = 0
    contents: Contents | None = None  # of a file. None if they are not to be had.
    target: bytes = b""  # of a symlink
    extended: bytes = b""  # the attributes that it had when it was deleted
    links: int = 0  # how many names it is to have, also those that nobody has looked at

    slots: list[Slot] = field(default_factory=list)  # where it was seen on the disk
    handle: tuple["Inode", bytes] | None = None  # a folder of its file system, and its handle
    on_disk: dict[bytes, "Inode | None"] = field(default_factory=dict)  # a folder's entries
    wanted: dict[bytes, "Inode | None"] = field(default_factory=dict)  # those that steps touched

    steps: list[int] = field(default_factory=list)  # that were taken back on it
    path: bytes = b""  # by which a step last named it
    conflict: Obstacle | None = None  # counts only if the undo comes to change it
    loss: Obstacle | None = None

    @property
    def kind(self) -> int:
        return stat.S_IFMT(self.state.mode)

    @property
    def is_folder(self) -> bool:
        return self.kind == stat.S_IFDIR

    @property
    def is_file(self) -> bool:
        return self.kind == stat.S_IFREG

    @property
    def as_found(self) -> Contents | None:
        return (Piece(self, self.found.size),) if self.found and self.is_file else None

    def leave_as_found(self) -> None:
        if self.found:
            self.state, self.contents = self.found, self.as_found

    def children(self) -> Iterator[tuple[bytes, "Inode"]]:
        """Those that have been looked at or put there."""
        for name, child in (self.on_disk | self.wanted).items():
            if child:
                yield name, child

    def path_on_disk(self) -> bytes:
        parts, inode = [], self
        while inode.slots:
            inode, name = inode.slots[0]
            parts.append(name)
        return b"/" + b"/".join(reversed(parts))


class Overlay:
    def __init__(self) -> None:
        self.found: dict[tuple[int, int], Inode] = {}
        self._folders: OrderedDict[Inode, int] = OrderedDict()
        self.root = self._inode(os.stat("/"))
        self._root = os.open("/", _PIN)

    def close(self) -> None:
        for fd in (self._root, *self._folders.values()):
            os.close(fd)

    def at(self, slot: Slot) -> Inode | None:
        folder, name = slot
        if name in folder.wanted:
            return folder.wanted[name]
        if folder.found and name not in folder.on_disk:
            folder.on_disk[name] = self._look(slot)
        return folder.on_disk.get(name)

    def find(self, path: bytes) -> Inode | None:
        inode: Inode | None = self.root
        for name in filter(None, path.split(b"/")):
            inode = self.at(Slot(inode, name)) if inode and inode.is_folder else None
        return inode

    def put(self, slot: Slot, inode: Inode | None) -> None:
        if old := self.at(slot):
            old.links -= 1
        if inode:
            inode.links += 1
        slot.folder.wanted[slot.name] = inode

    def names(self, folder: Inode) -> list[bytes]:
        names = set(folder.wanted)
        if folder.found:
            with self.reading(folder) as fd:
                names.update(map(os.fsencode, rights.looking(os.listdir, fd)))
        return sorted(name for name in names if folder.wanted.get(name, True))

    def by_handle(self, near: Inode, handle: bytes) -> Inode | None:
        """The file, if it still has a name. `near` is a folder on the disk."""
        try:
            with self._closing(self._open_handle(near, handle)) as fd:
                status = os.fstat(fd)
        except OSError:
            return None
        if not status.st_nlink or not stat.S_ISREG(status.st_mode):
            return None
        inode = self._inode(status)
        inode.handle = near, handle
        return inode

    def folder_fd(self, folder: Inode) -> int:
        """Good until a few other folders have been asked for."""
        rights.stop_if_interrupted()
        way = []
        while folder is not self.root and folder not in self._folders:
            way.append(folder)
            folder = folder.slots[0].folder
        if folder is self.root:
            fd = self._root
        else:
            fd = self._folders[folder]
            self._folders.move_to_end(folder)
        for folder in reversed(way):
            name = folder.slots[0].name
            fd = rights.looking(os.open, name, _PIN | os.O_DIRECTORY, dir_fd=fd)
            self._folders[folder] = fd
            if len(self._folders) > _PINNED_FOLDERS:
                os.close(self._folders.popitem(last=False)[1])
        return fd

    def pinning(self, inode: Inode) -> contextlib.AbstractContextManager[int]:
        if inode.is_folder:
            return self._closing(os.dup(self.folder_fd(inode)))
        if not inode.slots:
            assert inode.handle
            return self._closing(self._open_handle(*inode.handle))
        folder, name = inode.slots[0]
        return self._closing(rights.looking(os.open, name, _PIN, dir_fd=self.folder_fd(folder)))

    @contextlib.contextmanager
    def reading(self, inode: Inode) -> Iterator[int]:
        with self.pinning(inode) as pin:
            check_is(inode, pin)
            flags = os.O_RDONLY | os.O_NONBLOCK
            with self._closing(rights.looking(os.open, path_to(pin), flags)) as fd:
                yield fd

    def extended_of(self, inode: Inode) -> bytes:
        with self.pinning(inode) as pin:
            return rights.looking(extended.read, path_to(pin))

    def _open_handle(self, near: Inode, handle: bytes) -> int:
        with self.reading(near) as mount, rights.holding(rights.LOOK):
            return syscalls.syscall("open_by_handle_at", mount, handle, os.O_PATH | os.O_CLOEXEC)

    def _look(self, slot: Slot) -> Inode | None:
        fd = self.folder_fd(slot.folder)
        try:
            inode = self._inode(rights.looking(os.lstat, slot.name, dir_fd=fd))
        except FileNotFoundError:
            return None
        if inode.kind == stat.S_IFLNK:
            inode.target = rights.looking(os.readlink, slot.name, dir_fd=fd)
        inode.slots.append(slot)
        return inode

    def _inode(self, status: os.stat_result) -> Inode:
        key = status.st_dev, status.st_ino
        if key not in self.found:
            state = state_of(status)
            inode = self.found[key] = Inode(state, state, status.st_ctime_ns)
            inode.links = 1 if inode.is_folder else state.links
            inode.contents = inode.as_found
        return self.found[key]

    @staticmethod
    @contextlib.contextmanager
    def _closing(fd: int) -> Iterator[int]:
        try:
            yield fd
        finally:
            os.close(fd)


class ChangedMeanwhile(OSError):
    def __init__(self) -> None:
        super().__init__(0, "it has changed while the undo was at work")


def check_is(inode: Inode, pin: int) -> None:
    """Raises if something else has been put in its place."""
    status, found = os.fstat(pin), inode.found
    if found and (status.st_ino, stat.S_IFMT(status.st_mode)) != (found.inode, inode.kind):
        raise ChangedMeanwhile


def path_to(pin: int) -> str:
    """It names exactly that descriptor's file."""
    return f"/proc/self/fd/{pin}"


def joined(folder: bytes, name: bytes) -> bytes:
    return folder.rstrip(b"/") + b"/" + name
