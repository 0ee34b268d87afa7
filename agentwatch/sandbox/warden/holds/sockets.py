"""`listen`, and the syscalls that name a Unix socket.

The task does them itself, since a server asks who its peer is.
"""

import errno
import os
import socket
import stat
import struct
from collections.abc import Iterator

from agentwatch.core.layout import RUN_SOCKET
from agentwatch.core.linux import name_files
from agentwatch.core.linux.syscalls import AT_FDCWD
from agentwatch.kernel.questions import NO_FD, OP_CONNECT, OP_LISTEN, Q_SOCKET, Subject
from agentwatch.sandbox.warden.holds.change import Change, pinned
from agentwatch.sandbox.warden.holds.lookup import TaskPath
from agentwatch.sandbox.warden.holds.task import HeldTask, signed

_FAMILY = struct.Struct("H")
_LONGEST_ADDRESS = 110
_MESSAGE_NAME = struct.Struct("QI")  # at the start of a msghdr
_MMSGHDR_SIZE = 64
_MOST_MESSAGES = 1024


def connect(task: HeldTask, address: int, size: int) -> Iterator[Change]:
    """Nothing for a socket that nobody has: programs probe for those, and fail by themselves."""
    name = _name(task, address, size)
    if name is None or name == RUN_SOCKET.encode():
        return
    if name.startswith(b"\0"):
        if b" @" + name[1:].replace(b"\0", b"@") + b"\n" in task.unix_sockets():
            yield Change(OP_CONNECT, Subject(NO_FD, name), None)
        return
    try:
        fd = TaskPath(task, AT_FDCWD, name).object(follow=True)
    except OSError:
        return
    if stat.S_ISSOCK(os.fstat(fd).st_mode) and _is_bound(fd):
        yield Change(OP_CONNECT, Subject(fd), None)


def send(task: HeldTask, messages: int, count: int) -> Iterator[Change]:
    """For sendmsg and sendmmsg."""
    count = min(count & 0xFFFFFFFF, _MOST_MESSAGES)
    headers = (
        task.read(messages, _MMSGHDR_SIZE * (count - 1) + _MESSAGE_NAME.size) if count else b""
    )
    for index in range(count):
        yield from connect(task, *_MESSAGE_NAME.unpack_from(headers, index * _MMSGHDR_SIZE))


def bind(task: HeldTask, address: int, size: int) -> Iterator[Change]:
    name = _name(task, address, size)
    if name is None:
        return
    if name.startswith(b"\0"):
        yield Change(OP_LISTEN, Subject(NO_FD, name), None)
        return
    try:
        folder, last = TaskPath(task, AT_FDCWD, name).entry()
    except OSError:
        return
    taken = os.access(last, os.F_OK, dir_fd=folder, follow_symlinks=False)
    if not taken and not last.endswith(b"/"):
        yield Change(OP_LISTEN, Subject(folder, last), None)


def listen(task: HeldTask, descriptor: int) -> Iterator[Change]:
    """On a socket that was never bound it takes a port, and no hook on the cgroup sees that."""
    try:
        fd = task.borrow(descriptor)
    except OSError:  # as when its main thread has ended. The engine still judges it.
        return
    yield Change(OP_LISTEN, Subject(fd), None, flags=Q_SOCKET)


def _name(task: HeldTask, address: int, size: int) -> bytes | None:
    """A path, or an abstract name behind its NUL. None for any other kind of address."""
    if not address or not _FAMILY.size < signed(size) <= _LONGEST_ADDRESS:
        return None
    data = task.read(address, signed(size))
    if _FAMILY.unpack_from(data)[0] != socket.AF_UNIX:
        name_files.let_hosts_settle()
        return None
    name = data[_FAMILY.size :]
    return name if name.startswith(b"\0") else name.partition(b"\0")[0]


def _is_bound(fd: int) -> bool:
    """No server notices this: a datagram socket makes no connection, and fits no other kind."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(pinned(fd)) != errno.ECONNREFUSED
