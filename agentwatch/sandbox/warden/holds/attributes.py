"""Syscalls that change a file's mode, owner, times, length, flags or extended attributes."""

import contextlib
import errno
import mmap
import os
import stat
import struct

from agentwatch.core.linux.syscalls import AT_EMPTY_PATH, AT_FDCWD
from agentwatch.kernel.questions import OP_ATTR, OP_WRITE, Subject
from agentwatch.sandbox.warden.holds.change import Change, pinned, syscall
from agentwatch.sandbox.warden.holds.lookup import TaskPath
from agentwatch.sandbox.warden.holds.task import HeldTask, failure, signed

AT_SYMLINK_NOFOLLOW = 0x100
_XATTR_NAME_MAX, _XATTR_SIZE_MAX = 255, 65536
_ACL, _PLAIN_ACL_SIZE = b"system.posix_acl_access", 28
_XATTR_ARGS = struct.Struct("QII")
_TIMES = struct.Struct("4q")
_UTIME_OMIT = (1 << 30) - 2
_FS_IOC_SETFLAGS = 0x40086602


def target(task: HeldTask, descriptor: int, path: int | None, flags: int = 0) -> int:
    """Pins the file. With no `path` it is the descriptor's own."""
    if signed(flags) & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH):
        raise failure(errno.EINVAL)
    if path is None and signed(descriptor) == AT_FDCWD:
        raise failure(errno.EBADF)
    typed = b"" if path is None or (not path and flags & AT_EMPTY_PATH) else task.text(path)
    if not typed and (path is None or flags & AT_EMPTY_PATH):
        return task.pin(descriptor)
    return TaskPath(task, descriptor, typed).object(not flags & AT_SYMLINK_NOFOLLOW)


def mode(fd: int, bits: int) -> Change:
    if stat.S_ISLNK(os.fstat(fd).st_mode):
        raise failure(errno.EOPNOTSUPP)
    return _change(fd, "fchmodat", AT_FDCWD, pinned(fd), bits)


def owner(fd: int, uid: int, gid: int) -> Change:
    return _change(fd, "fchownat", fd, b"", uid, gid, AT_EMPTY_PATH)


def length(fd: int, size: int) -> Change:
    return _change(fd, "truncate", pinned(fd), size)._replace(op=OP_WRITE)


def times(task: HeldTask, descriptor: int, path: int, address: int, flags: int) -> Change | None:
    """utimensat. With both times left out the kernel does not even look for the file."""
    given = task.read(address, _TIMES.size) if address else None
    if given and _TIMES.unpack(given)[1::2] == (_UTIME_OMIT, _UTIME_OMIT):
        return None
    return _times(_timed(task, descriptor, path, flags), given)


def times_in_microseconds(task: HeldTask, descriptor: int, path: int, address: int) -> Change:
    given = None
    if address:
        accessed, first, modified, second = _TIMES.unpack(task.read(address, _TIMES.size))
        if not (0 <= first < 10**6 and 0 <= second < 10**6):
            raise failure(errno.EINVAL)
        given = _TIMES.pack(accessed, first * 1000, modified, second * 1000)
    return _times(_timed(task, descriptor, path, 0), given)


def times_in_seconds(task: HeldTask, path: int, address: int) -> Change:
    given = None
    if address:
        accessed, modified = struct.unpack("2q", task.read(address, 16))
        given = _TIMES.pack(accessed, 0, modified, 0)
    return _times(target(task, AT_FDCWD, path), given)


def set_extended(task: HeldTask, fd: int, name: int, value: int, size: int, flags: int) -> Change:
    if size > _XATTR_SIZE_MAX:
        raise failure(errno.E2BIG)
    typed, data = _name(task, name), task.read(value, size)
    change = _change(fd, "setxattr", pinned(fd), typed, data, size, flags)
    # `cp -p` and `sed -i` set a mode as an ACL that has nothing else.
    return change._replace(is_extended=typed != _ACL or size > _PLAIN_ACL_SIZE)


def set_extended_by_args(task: HeldTask, fd: int, name: int, args: int, size: int) -> Change:
    if size < _XATTR_ARGS.size:
        raise failure(errno.EINVAL)
    return set_extended(task, fd, name, *_XATTR_ARGS.unpack(task.read(args, _XATTR_ARGS.size)))


def remove_extended(task: HeldTask, fd: int, name: int) -> Change:
    typed = _name(task, name)
    change = _change(fd, "removexattr", pinned(fd), typed)
    with contextlib.suppress(OSError):  # removing an ACL that is not there succeeds
        return change._replace(is_extended=typed in map(os.fsencode, os.listxattr(pinned(fd))))
    return change


def file_attributes(task: HeldTask, fd: int, address: int, size: int) -> Change:
    if size > mmap.PAGESIZE:
        raise failure(errno.E2BIG)
    change = _change(fd, "file_setattr", AT_FDCWD, pinned(fd), task.read(address, size), size, 0)
    return change._replace(is_extended=True)


def by_ioctl(task: HeldTask, descriptor: int, request: int, address: int) -> Change:
    request &= 0xFFFFFFFF
    size = 4 if request == _FS_IOC_SETFLAGS else request >> 16 & 0x3FFF  # its number says 8
    fd = task.borrow(descriptor)
    return _change(fd, "ioctl", fd, request, task.read(address, size))._replace(is_extended=True)


def _timed(task: HeldTask, descriptor: int, path: int, flags: int) -> int:
    by_descriptor = not path and signed(descriptor) != AT_FDCWD
    return target(task, descriptor, None if by_descriptor else path, flags)


def _times(fd: int, given: bytes | None) -> Change:
    return _change(fd, "utimensat", AT_FDCWD, pinned(fd), given, 0)


def _name(task: HeldTask, address: int) -> bytes:
    return task.text(address, _XATTR_NAME_MAX + 1, errno.ERANGE)


def _change(fd: int, name: str, *args: object) -> Change:
    return Change(OP_ATTR, Subject(fd), syscall(name, *args))
