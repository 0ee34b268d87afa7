"""Makes one thread the agent's equal: its mounts, its ids, and no capability."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from agentwatch.core.linux import syscalls
from agentwatch.core.linux.credentials import (
    Credentials,
    keep_capabilities,
    set_capabilities,
    set_groups,
)

T = TypeVar("T")

# A thread can take these up for a moment: to look into a task that has made itself undumpable,
# to list a folder that is about to move, and to mark a mount. Never to act for the agent.
_DAC_READ_SEARCH, _SYS_PTRACE, _SYS_ADMIN = 2, 19, 21
RESERVE = 1 << _DAC_READ_SEARCH | 1 << _SYS_PTRACE | 1 << _SYS_ADMIN


def become(who: Credentials, mount_namespace: int, own_descriptors: int) -> None:
    """For the calling thread, and those that it starts. libc's calls would change every thread.

    The working folder becomes the warden's /proc/self/fd, so `b"7"` names what descriptor 7 pins.
    """
    syscalls.unshare(syscalls.CLONE_FS)
    syscalls.setns(mount_namespace, syscalls.CLONE_NEWNS)
    os.fchdir(own_descriptors)
    keep_capabilities()
    set_groups(who.groups)
    syscalls.syscall("setresgid", who.gid, who.gid, who.gid)
    syscalls.syscall("setresuid", who.uid, who.uid, who.uid)
    syscalls.prctl(syscalls.PR_SET_NO_NEW_PRIVS, 1)
    set_capabilities(0, RESERVE)


def with_reserve(function: Callable[..., T], /, *args: Any, **options: Any) -> T:
    """Calls the function, and once more with the reserve of capabilities if it is refused."""
    try:
        return function(*args, **options)
    except PermissionError:
        set_capabilities(RESERVE, RESERVE)
        try:
            return function(*args, **options)
        finally:
            set_capabilities(0, RESERVE)
