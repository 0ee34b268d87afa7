"""Mounting by descriptor, so that no path is resolved twice."""

import os
import struct

from agentwatch.core.linux.syscalls import AT_EMPTY_PATH, AT_FDCWD, MS_PRIVATE, syscall

RESOLVE_NO_MAGICLINKS = 0x2
RESOLVE_NO_SYMLINKS = 0x4
RESOLVE_IN_ROOT = 0x10

_AT_RECURSIVE = 0x8000
_OPEN_TREE_CLONE = 0x1
_MOVE_MOUNT_BY_DESCRIPTORS = 0x4 | 0x40
_MOUNT_ATTR_RDONLY = 0x1
_MOUNT_ATTR_NOSUID_NODEV = 0x2 | 0x4
_CLOEXEC = 0x1  # of fsopen and fsmount
_FSCONFIG_SET_STRING, _FSCONFIG_CMD_CREATE = 1, 6


def open_resolving(path: str | bytes, flags: int, resolve: int, dir_fd: int = AT_FDCWD) -> int:
    how = struct.pack("QQQ", flags | os.O_CLOEXEC, 0, resolve)
    try:
        return syscall("openat2", dir_fd, path, how, len(how))
    except OSError as error:
        raise OSError(error.errno, os.strerror(error.errno or 0), path) from None


def locate(path: str) -> int:
    """A descriptor of exactly `path`, which may be a symlink. ELOOP if one lies on the way."""
    return open_resolving(path, os.O_PATH | os.O_NOFOLLOW, RESOLVE_NO_SYMLINKS)


def bind(source: int, target: int, *, recursive: bool = False) -> None:
    """Show `source` at `target`, read-only and deaf to mounts made elsewhere later."""
    tree = copy(source, recursive=recursive)
    try:
        put(tree, target)
    finally:
        os.close(tree)


def copy(source: int, *, recursive: bool = False) -> int:
    """A sealed mount of `source`, which is attached nowhere yet."""
    flags = _OPEN_TREE_CLONE | os.O_CLOEXEC | AT_EMPTY_PATH | (_AT_RECURSIVE if recursive else 0)
    tree = syscall("open_tree", source, "", flags)
    try:
        seal(tree, recursive=recursive)
    except OSError:
        os.close(tree)
        raise
    return tree


def new_tmpfs() -> int:
    """A small one, which is attached nowhere yet."""
    context = syscall("fsopen", "tmpfs", _CLOEXEC)
    try:
        for key, value in (("source", "agentwatch"), ("mode", "755"), ("size", "1m")):
            syscall("fsconfig", context, _FSCONFIG_SET_STRING, key, value, 0)
        syscall("fsconfig", context, _FSCONFIG_CMD_CREATE, None, None, 0)
        return syscall("fsmount", context, _CLOEXEC, _MOUNT_ATTR_NOSUID_NODEV)
    finally:
        os.close(context)


def put(tree: int, target: int) -> None:
    """`target` must be among this thread's mounts."""
    syscall("move_mount", tree, "", target, "", _MOVE_MOUNT_BY_DESCRIPTORS)


def seal(mount: int, *, recursive: bool = False) -> None:
    """Make a mount read-only and private. EINVAL if the descriptor is not the top of one."""
    attributes = struct.pack("QQQQ", _MOUNT_ATTR_RDONLY, 0, MS_PRIVATE, 0)
    flags = AT_EMPTY_PATH | (_AT_RECURSIVE if recursive else 0)
    syscall("mount_setattr", mount, "", flags, attributes, len(attributes))
