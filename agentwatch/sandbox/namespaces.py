"""Making and visiting namespaces."""

import os
from collections.abc import Callable
from typing import TypeVar

from agentwatch.core.linux import syscalls
from agentwatch.core.threads import on_new_thread

T = TypeVar("T")


def fork_init() -> int:
    """Like `os.fork`, but the child is process 1 of a new PID namespace."""
    own = os.open("/proc/self/ns/pid", os.O_RDONLY)
    try:
        syscalls.unshare(syscalls.CLONE_NEWPID)
        pid = -1
        try:
            pid = os.fork()
        finally:
            if pid != 0:  # later children belong outside again
                syscalls.setns(own, syscalls.CLONE_NEWPID)
        return pid
    finally:
        os.close(own)


def in_network(netns_fd: int, action: Callable[[], T]) -> T:
    """Do `action` in a network namespace. Sockets that it makes stay there."""
    if os.path.samestat(os.fstat(netns_fd), os.stat("/proc/thread-self/ns/net")):
        return action()

    def visit() -> T:
        syscalls.setns(netns_fd, syscalls.CLONE_NEWNET)
        return action()

    return on_new_thread(visit)  # a thread that ends there cannot fail to come back
