"""Landlock rulesets made of trees: a path, and what may be done at and beneath it."""

import ctypes
import errno
import functools
import os
import stat
import struct
from collections.abc import Iterable

from agentwatch.core.paths import ancestors

READ = 1  # the contents of files
LIST = 2  # the names in folders
WRITE = 4
EXEC = 8
ONLY = 16  # the path alone. For a folder that leaves only LIST.
CONNECT = 32  # to socket files that a process outside the ruleset has bound

SPECIAL = 64  # what a warden cannot write for a task: opening FIFOs and devices, binding sockets
OR_ABOVE = (
    128  # if the path is missing, the nearest folder above it, but for reading never the root
)
# Passed as a spare argument of landlock_restrict_self. The warden then knows that the ruleset only
# repeats the policy, and need not apply it to what it does for the task.
OWN_RULESET = 0x41475754
SOCKETS_ABI = 9  # Linux 7.1, the first that knows CONNECT

Tree = tuple[str, int]

# The same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_CREATE_RULESET_VERSION = 1
_RULE_PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38

_FS_EXECUTE = 1 << 0
_FS_WRITE_FILE = 1 << 1
_FS_READ_FILE = 1 << 2
_FS_READ_DIR = 1 << 3
_FS_REMOVE_AND_MAKE = 0x1FF << 4
_FS_MAKE_SOCK = 1 << 9
_FS_REFER = 1 << 13  # ABI 2, Linux 5.19
_FS_TRUNCATE = 1 << 14  # ABI 3, Linux 6.2
_FS_RESOLVE_UNIX = 1 << 16
_FS_OF_FILES = _FS_EXECUTE | _FS_WRITE_FILE | _FS_READ_FILE | _FS_TRUNCATE | _FS_RESOLVE_UNIX
_SCOPE_ABSTRACT_UNIX_SOCKET = 1  # ABI 6, Linux 6.12
_SCOPE_SIGNAL = 2

_OUT_OF_REACH = (errno.EACCES, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)

# PyDLL keeps the GIL: these calls are short, and some are made between fork and exec.
_libc = ctypes.PyDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long
_long = ctypes.c_long


@functools.cache
def abi() -> int:
    """The kernel's Landlock version, or 0 if it has none."""
    version = _libc.syscall(_long(_CREATE_RULESET), None, _long(0), _long(_CREATE_RULESET_VERSION))
    return max(int(version), 0)


def ruleset(trees: Iterable[Tree], *, scope_abstract: bool = False) -> tuple[int, list[str]]:
    """A descriptor for `restrict`, and the WRITE trees that do not exist yet.

    A rule holds an inode, so a missing tree cannot be named. One that may be written may also be
    created, so its nearest existing parent is granted in its place. Any other is skipped.
    Sockets are restricted only if some tree has CONNECT.
    """
    trees = list(trees)
    handled, scoped = attributes(trees, scope_abstract=scope_abstract)
    packed = struct.pack("=QQQ", handled, 0, scoped)
    fd = _call("create a ruleset", _CREATE_RULESET, packed, _long(len(packed)), _long(0))
    missing = []
    try:
        for path, rights in trees:
            if _add(fd, path, rights) or not rights & (WRITE | OR_ABOVE):
                continue
            if not rights & OR_ABOVE:
                missing.append(path)
            for folder in stand_ins(path, rights):
                if _add(fd, folder, rights):
                    break
    except BaseException:
        os.close(fd)
        raise
    return fd, missing


def attributes(
    trees: Iterable[Tree], *, scope_abstract: bool = False, scope_signals: bool = False
) -> tuple[int, int]:
    """The kernel's bits for what a ruleset of these trees handles, and for what it scopes."""
    handled = READ | LIST | WRITE | EXEC
    handled |= CONNECT if any(rights & CONNECT for _, rights in trees) else 0
    scoped = _SCOPE_ABSTRACT_UNIX_SOCKET * scope_abstract | _SCOPE_SIGNAL * scope_signals
    return _access(handled), scoped if abi() >= 6 else 0


def masks(rights: int) -> tuple[int, int]:
    """The kernel's bits for a tree that is a folder, and for one that is not."""
    access = _access(rights)
    return access & _FS_READ_DIR if rights & ONLY else access, access & _FS_OF_FILES


def stand_ins(path: str, rights: int) -> list[str]:
    """The folders of which the first that exists is granted in place of a missing tree."""
    if not rights & (WRITE | OR_ABOVE):
        return []
    return [folder for folder in ancestors(path) if folder != "/" or rights & (WRITE | SPECIAL)]


def restrict(fd: int) -> None:
    """Bind the calling thread, and all that it starts, to a ruleset. This cannot be undone."""
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, _long(1), _long(0), _long(0), _long(0))
    _call("apply a ruleset", _RESTRICT_SELF, _long(fd), _long(0), _long(OWN_RULESET))


@functools.cache
def _access(rights: int) -> int:
    access = 0
    if rights & READ:
        access |= _FS_READ_FILE
    if rights & LIST:
        access |= _FS_READ_DIR
    if rights & EXEC:  # execve opens the program for reading too
        access |= _FS_EXECUTE | _FS_READ_FILE
    if rights & WRITE:
        access |= _FS_WRITE_FILE | _FS_REMOVE_AND_MAKE
        access |= _FS_REFER if abi() >= 2 else 0
        access |= _FS_TRUNCATE if abi() >= 3 else 0
    if rights & SPECIAL:
        access |= _FS_WRITE_FILE | _FS_MAKE_SOCK
    if rights & CONNECT:
        access |= _FS_RESOLVE_UNIX
    return access


def _add(fd: int, path: str, rights: int) -> bool:
    """Grant one tree. False if it does not exist."""
    try:
        target = os.open(path, os.O_PATH)
    except FileNotFoundError:
        return False
    except OSError as error:
        if error.errno in _OUT_OF_REACH:
            return True
        raise
    try:
        if access := masks(rights)[not stat.S_ISDIR(os.fstat(target).st_mode)]:
            rule = struct.pack("=Qi", access, target)
            _call(f"grant {path}", _ADD_RULE, _long(fd), _long(_RULE_PATH_BENEATH), rule, _long(0))
    except OSError as error:
        if error.errno != errno.EBADFD:  # a pipe or socket, which Landlock never refuses
            raise
    finally:
        os.close(target)
    return True


def _call(purpose: str, number: int, *arguments: object) -> int:
    result = int(_libc.syscall(_long(number), *arguments))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"Landlock could not {purpose}: {os.strerror(code)}")
    return result
