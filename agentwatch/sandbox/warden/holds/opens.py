"""open, creat, openat and openat2."""

import contextlib
import errno
import mmap
import os
import stat
import struct

from agentwatch.core.linux import syscalls
from agentwatch.core.linux.syscalls import AT_FDCWD
from agentwatch.kernel.questions import NOTHING, OP_READ, OP_WRITE, Q_NAMES, Q_READS, Subject
from agentwatch.sandbox.warden.holds.change import Change, LookAgain, pinned
from agentwatch.sandbox.warden.holds.lookup import TaskPath, proc_device
from agentwatch.sandbox.warden.holds.task import HeldTask, failure, signed

_HOW = struct.Struct("QQQ")
_RESOLVE_CACHED = 0x20
_TMPFILE = os.O_TMPFILE & ~os.O_DIRECTORY
_UNNAMED = b"#"  # as the kernel calls a file of O_TMPFILE, before its number
_MEMORY_DEVICES = 1  # the major number of null, zero, full and random
_TTY, _PTMX = os.makedev(5, 0), os.makedev(5, 2)
_PSEUDO_TERMINALS = range(136, 144)


def at(task: HeldTask, folder: int, path: int, flags: int, mode: int) -> Change:
    flags = signed(flags)
    if flags & os.O_TMPFILE:
        with contextlib.suppress(FileNotFoundError):  # the kernel checks the flags first
            os.open(b"", flags)
    change = _plan(task, TaskPath(task, folder, task.text(path)), flags, mode & 0o7777)
    return (
        change._replace(only_reads=True)
        if change.op == OP_READ and not flags & os.O_CREAT
        else change
    )


def with_how(task: HeldTask, folder: int, path: int, how: int, size: int) -> Change:
    if size > mmap.PAGESIZE:
        raise failure(errno.E2BIG)
    data = task.read(how, size)
    with contextlib.suppress(FileNotFoundError):  # the kernel checks `how` before the empty path
        syscalls.syscall("openat2", AT_FDCWD, b"", data, size)
    flags, mode, resolve = _HOW.unpack_from(data)
    if flags & os.O_PATH:  # which needs no verdict, and which no listener can hand over
        return Change(OP_READ, NOTHING, None, open_flags=flags)
    lookup = TaskPath(task, folder, task.text(path), resolve & ~_RESOLVE_CACHED)
    return _plan(task, lookup, flags, mode)


def _plan(task: HeldTask, lookup: TaskPath, flags: int, mode: int) -> Change:
    creates = flags & os.O_CREAT
    exclusive = creates and flags & os.O_EXCL
    follow = not (exclusive or flags & os.O_NOFOLLOW)
    if creates and lookup.demands_folder():
        raise failure(errno.EISDIR)
    try:
        fd = lookup.object(follow)
    except FileNotFoundError:
        if not creates:
            raise
        return _creation(lookup.new_file(follow), flags, mode)
    if exclusive:
        raise failure(errno.EEXIST)
    status = os.fstat(fd)
    writes = bool(flags & (os.O_ACCMODE | os.O_TRUNC))
    if code := _natural_error(status.st_mode, flags, writes):
        raise failure(code)

    def reopen() -> int:
        if creates and status.st_uid != os.geteuid() and stat.S_ISREG(status.st_mode):
            _check_may_reuse(lookup, status, flags & os.O_ACCMODE | os.O_CREAT | os.O_NOFOLLOW)
        return os.open(pinned(fd), flags & ~(os.O_CREAT | os.O_NOFOLLOW), mode)

    if flags & _TMPFILE:
        return Change(OP_WRITE, Subject(fd, _UNNAMED), reopen, flags=Q_NAMES, open_flags=flags)
    return Change(
        OP_WRITE if writes else OP_READ,
        Subject(fd),
        reopen if _can_stand_in(task, fd, status, flags) else None,
        flags=0 if flags & os.O_ACCMODE == os.O_WRONLY else Q_READS,
        open_flags=flags,
    )


def _creation(place: Subject, flags: int, mode: int) -> Change:
    def create() -> int:
        try:
            return os.open(place.name or b"", flags | os.O_EXCL, mode, dir_fd=place.fd)
        except FileExistsError:
            if flags & os.O_EXCL:
                raise
            raise LookAgain from None

    return Change(OP_WRITE, place, create, flags=Q_NAMES, open_flags=flags, folders=[place.fd])


def _natural_error(mode: int, flags: int, writes: bool) -> int:
    """What the open fails with under any policy. A program may depend on which error it gets."""
    if flags & os.O_DIRECTORY and not stat.S_ISDIR(mode):
        return errno.ENOTDIR
    if stat.S_ISLNK(mode):
        return errno.ELOOP
    if stat.S_ISDIR(mode) and (writes or flags & os.O_CREAT) and not flags & _TMPFILE:
        return errno.EISDIR
    return errno.ENXIO if stat.S_ISSOCK(mode) else 0


def _check_may_reuse(lookup: TaskPath, file: os.stat_result, flags: int) -> None:
    """O_CREAT may be refused another user's file in a shared folder (fs.protected_regular)."""
    folder, name = lookup.new_file(follow=True)
    if os.fstat(folder).st_mode & stat.S_ISVTX and name:
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.stat(name, dir_fd=folder, follow_symlinks=False), file):
                os.close(os.open(name, flags, dir_fd=folder))


def _can_stand_in(task: HeldTask, fd: int, status: os.stat_result, flags: int) -> bool:
    """Not where an open can wait for long, or where it matters which process opens."""
    nameless = not status.st_nlink or stat.S_ISFIFO(status.st_mode)
    if nameless and os.readlink(pinned(fd)).startswith((b"pipe:", b"/memfd:")):
        # These belong to no tree. Only Landlock knows whether another process's is in reach.
        return fd == task.own_descriptor
    if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
        return status.st_dev != proc_device()
    if not stat.S_ISCHR(status.st_mode):
        return False
    if os.major(status.st_rdev) == _MEMORY_DEVICES or status.st_rdev == _PTMX:
        return True
    if status.st_rdev != _TTY and os.major(status.st_rdev) not in _PSEUDO_TERMINALS:
        return False
    terminal, leads = task.terminal()
    if status.st_rdev != _TTY:  # a session's leader makes the first that it opens its own
        return bool(terminal or not leads or flags & os.O_NOCTTY)
    if not terminal:
        raise failure(errno.ENXIO)
    return terminal == task.wardens_terminal()
