"""Who a process is, and how it gives up root's powers for good."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from agentwatch.core.linux.syscalls import PR_SET_NO_NEW_PRIVS, prctl, syscall

_PR_CAPBSET_DROP = 24
_PR_SET_SECUREBITS = 28
_PR_CAP_AMBIENT = 47
_PR_CAP_AMBIENT_CLEAR_ALL = 4
_CAPABILITY_VERSION_3 = 0x20080522
# NOROOT, NO_SETUID_FIXUP and NO_CAP_AMBIENT_RAISE on, KEEP_CAPS off, and all four locked.
_SECUREBITS = 0b11101111


class Credentials(NamedTuple):
    uid: int
    gid: int
    groups: list[int]

    @classmethod
    def current(cls) -> "Credentials":
        return cls(os.getuid(), os.getgid(), os.getgroups())


@contextlib.contextmanager
def borrowed(who: Credentials) -> Iterator[None]:
    """Let root act with another user's rights for a while. It affects every thread."""
    if who.uid == os.geteuid():
        yield
        return
    with contextlib.ExitStack() as undo:
        undo.callback(os.setgroups, os.getgroups())
        os.setgroups(who.groups)
        undo.callback(os.setegid, os.getegid())
        os.setegid(who.gid)
        undo.callback(os.seteuid, os.geteuid())
        os.seteuid(who.uid)
        yield


def keep_capabilities() -> None:
    """Let no change of uid, and no exec, add to this thread's capabilities or take from them."""
    prctl(_PR_SET_SECUREBITS, _SECUREBITS)


def set_capabilities(effective: int, permitted: int) -> None:
    """For this thread alone. Only the first 32 can be named."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    syscall("capset", header, struct.pack("6I", effective, permitted, 0, 0, 0, 0))


def set_groups(groups: list[int]) -> None:
    """For this thread alone. libc's call would change every thread."""
    syscall("setgroups", len(groups), struct.pack(f"{len(groups)}I", *groups))


def own_files_as(uid: int, gid: int) -> None:
    """For this thread alone."""
    libc = ctypes.CDLL(None)
    libc.setfsgid(gid)
    libc.setfsuid(uid)


def become(who: Credentials) -> None:
    """Take on a user for good. The capabilities stay until `renounce`, but no exec gives any."""
    keep_capabilities()
    os.setgroups(who.groups)
    os.setresgid(who.gid, who.gid, who.gid)
    os.setresuid(who.uid, who.uid, who.uid)


def renounce() -> None:
    """Give up every capability, and every way to gain one."""
    with open("/proc/sys/kernel/cap_last_cap", "rb") as last:
        for capability in range(int(last.read()) + 1):
            prctl(_PR_CAPBSET_DROP, capability)
    prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL)
    set_capabilities(0, 0)
    prctl(PR_SET_NO_NEW_PRIVS, 1)
