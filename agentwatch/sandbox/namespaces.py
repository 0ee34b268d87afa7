"""Making and visiting namespaces."""

import os
import threading
from collections.abc import Callable
from typing import TypeVar

from agentwatch.core.linux import syscalls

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
    results: list[T] = []
    errors: list[BaseException] = []

    def visit() -> None:
        try:
            syscalls.setns(netns_fd, syscalls.CLONE_NEWNET)
            results.append(action())
        except BaseException as error:
            errors.append(error)

    # A thread that ends there cannot fail to come back.
    visitor = threading.Thread(target=visit, name="netns")
    visitor.start()
    visitor.join()
    if errors:
        raise errors[0]
    return results[0]
