"""Syscalls that make, remove and move names.

Each first fails as it would under any policy: `mkdir -p` needs EEXIST for the folders that are
there, also where it may not write.
"""

import errno
import os
import stat
from collections.abc import Callable
from functools import partial

from agentwatch.core.linux.syscalls import AT_EMPTY_PATH, AT_FDCWD
from agentwatch.kernel.questions import (
    NO_FD,
    OP_DELETE,
    OP_LINK,
    OP_MKDIR,
    OP_RENAME,
    OP_WRITE,
    Q_FOLDER_MOVES,
    Q_NAMES,
    Q_SYMLINK,
    Subject,
)
from agentwatch.sandbox.warden.holds.change import Change, pinned, syscall
from agentwatch.sandbox.warden.holds.lookup import TaskPath
from agentwatch.sandbox.warden.holds.task import HeldTask, failure, signed

AT_REMOVEDIR = 0x200
_AT_SYMLINK_FOLLOW = 0x400
_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2


class _Entry:
    """A name in a pinned folder, and the object that has it now, if any."""

    def __init__(self, task: HeldTask, descriptor: int, path: int) -> None:
        self.folder, self.typed = TaskPath(task, descriptor, task.text(path)).entry()
        name = self.typed.rstrip(b"/") or b"."
        self.place = Subject(self.folder, name)
        self.is_dots = name in (b".", b"..")  # which nothing can make, remove or move
        self.object: Subject | None = None
        self.is_folder = False
        try:
            fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=self.folder)
        except FileNotFoundError:
            return
        self.object = Subject(task.keep(fd))
        self.is_folder = stat.S_ISDIR(os.fstat(fd).st_mode)

    def existing(self) -> Subject:
        if self.object is None:
            raise failure(errno.ENOENT)
        return self.object

    def new(self, op: int, perform: Callable[[], None]) -> Change:
        if self.object:
            raise failure(errno.EEXIST)
        return Change(op, self.place, perform, flags=Q_NAMES, folders=[self.folder])

    def misfit(self, folder: bool) -> int:
        """The error of taking it for a folder, or for none."""
        if self.object is None or self.is_folder == folder:
            return 0
        return errno.ENOTDIR if folder else errno.EISDIR


def make_folder(task: HeldTask, folder: int, path: int, mode: int) -> Change:
    entry = _Entry(task, folder, path)
    return entry.new(OP_MKDIR, partial(os.mkdir, entry.typed, mode & 0o7777, dir_fd=entry.folder))


def make_node(task: HeldTask, folder: int, path: int, mode: int, device: int) -> Change:
    entry = _Entry(task, folder, path)
    return entry.new(OP_WRITE, syscall("mknodat", entry.folder, entry.typed, mode, device))


def make_symlink(task: HeldTask, content: int, folder: int, path: int) -> Change:
    if not (target := task.text(content)):
        raise failure(errno.ENOENT)
    entry = _Entry(task, folder, path)
    change = entry.new(OP_LINK, partial(os.symlink, target, entry.typed, dir_fd=entry.folder))
    return change._replace(other=Subject(NO_FD, target), flags=Q_NAMES | Q_SYMLINK)


def make_link(
    task: HeldTask, folder: int, path: int, new_folder: int, new_path: int, flags: int
) -> Change:
    if signed(flags) & ~(_AT_SYMLINK_FOLLOW | AT_EMPTY_PATH):
        raise failure(errno.EINVAL)
    typed = task.text(path)
    if not typed and flags & AT_EMPTY_PATH:
        source = task.pin(folder)
    else:
        source = TaskPath(task, folder, typed).object(bool(flags & _AT_SYMLINK_FOLLOW))
    entry = _Entry(task, new_folder, new_path)
    link = syscall(
        "linkat", AT_FDCWD, pinned(source), entry.folder, entry.typed, _AT_SYMLINK_FOLLOW
    )
    return entry.new(OP_LINK, link)._replace(subject=Subject(source), other=entry.place)


def remove(task: HeldTask, folder: int, path: int, flags: int) -> Change:
    if signed(flags) & ~AT_REMOVEDIR:
        raise failure(errno.EINVAL)
    entry = _Entry(task, folder, path)
    perform = syscall("unlinkat", entry.folder, entry.typed, flags)
    if entry.is_dots:
        perform()  # for its error
    fails = entry.misfit(bool(flags & AT_REMOVEDIR))
    return Change(
        OP_DELETE, entry.existing(), perform, fails=fails, place=Subject(entry.folder, entry.typed)
    )


def rename(
    task: HeldTask, folder: int, path: int, new_folder: int, new_path: int, flags: int
) -> Change:
    old, new = _Entry(task, folder, path), _Entry(task, new_folder, new_path)
    perform = syscall("renameat2", old.folder, old.typed, new.folder, new.typed, flags)
    if old.is_dots or new.is_dots:
        perform()  # for its error
    source = old.existing()
    if new.object and flags & _RENAME_NOREPLACE:
        raise failure(errno.EEXIST)
    moving = [(old, new), (new, old)] if flags & _RENAME_EXCHANGE else [(old, new)]
    moves = [(one.place, other.place) for one, other in moving if one.is_folder]
    return Change(
        OP_RENAME,
        source,
        perform,
        other=new.object or new.place,
        flags=Q_NAMES | (Q_FOLDER_MOVES if moves else 0),
        folders=[other.folder for _, other in moving],
        moves=moves,
        exchanges=bool(flags & _RENAME_EXCHANGE),
        fails=0 if flags & _RENAME_EXCHANGE else new.misfit(old.is_folder),
    )
