"""From a held syscall's registers to its change. `seccomp.HOLDS` says which syscalls are held."""

import os
from collections.abc import Callable, Iterable

from agentwatch.core.linux.syscalls import AT_FDCWD as CWD
from agentwatch.sandbox.warden.holds import attributes as attr
from agentwatch.sandbox.warden.holds import names, opens, sockets
from agentwatch.sandbox.warden.holds.attributes import AT_SYMLINK_NOFOLLOW as NOFOLLOW
from agentwatch.sandbox.warden.holds.attributes import target
from agentwatch.sandbox.warden.holds.change import Change
from agentwatch.sandbox.warden.holds.task import HeldTask

_CREAT = os.O_CREAT | os.O_WRONLY | os.O_TRUNC

# Each takes the task and its six arguments. None means that the syscall succeeds and does nothing.
FILES: dict[str, Callable[[HeldTask, list[int]], Change | None]] = {
    "open": lambda t, a: opens.at(t, CWD, *a[:3]),
    "creat": lambda t, a: opens.at(t, CWD, a[0], _CREAT, a[1]),
    "openat": lambda t, a: opens.at(t, *a[:4]),
    "openat2": lambda t, a: opens.with_how(t, *a[:4]),
    "mkdir": lambda t, a: names.make_folder(t, CWD, *a[:2]),
    "mkdirat": lambda t, a: names.make_folder(t, *a[:3]),
    "mknod": lambda t, a: names.make_node(t, CWD, *a[:3]),
    "mknodat": lambda t, a: names.make_node(t, *a[:4]),
    "symlink": lambda t, a: names.make_symlink(t, a[0], CWD, a[1]),
    "symlinkat": lambda t, a: names.make_symlink(t, *a[:3]),
    "link": lambda t, a: names.make_link(t, CWD, a[0], CWD, a[1], 0),
    "linkat": lambda t, a: names.make_link(t, *a[:5]),
    "unlink": lambda t, a: names.remove(t, CWD, a[0], 0),
    "rmdir": lambda t, a: names.remove(t, CWD, a[0], names.AT_REMOVEDIR),
    "unlinkat": lambda t, a: names.remove(t, *a[:3]),
    "rename": lambda t, a: names.rename(t, CWD, a[0], CWD, a[1], 0),
    "renameat": lambda t, a: names.rename(t, a[0], a[1], a[2], a[3], 0),
    "renameat2": lambda t, a: names.rename(t, *a[:5]),
    "truncate": lambda t, a: attr.length(target(t, CWD, a[0]), a[1]),
    "chmod": lambda t, a: attr.mode(target(t, CWD, a[0]), a[1]),
    "fchmod": lambda t, a: attr.mode(target(t, a[0], None), a[1]),
    "fchmodat": lambda t, a: attr.mode(target(t, a[0], a[1]), a[2]),
    "fchmodat2": lambda t, a: attr.mode(target(t, a[0], a[1], a[3]), a[2]),
    "chown": lambda t, a: attr.owner(target(t, CWD, a[0]), *a[1:3]),
    "lchown": lambda t, a: attr.owner(target(t, CWD, a[0], NOFOLLOW), *a[1:3]),
    "fchown": lambda t, a: attr.owner(target(t, a[0], None), *a[1:3]),
    "fchownat": lambda t, a: attr.owner(target(t, a[0], a[1], a[4]), *a[2:4]),
    "utime": lambda t, a: attr.times_in_seconds(t, *a[:2]),
    "utimes": lambda t, a: attr.times_in_microseconds(t, CWD, *a[:2]),
    "futimesat": lambda t, a: attr.times_in_microseconds(t, *a[:3]),
    "utimensat": lambda t, a: attr.times(t, *a[:4]),
    "setxattr": lambda t, a: attr.set_extended(t, target(t, CWD, a[0]), *a[1:5]),
    "lsetxattr": lambda t, a: attr.set_extended(t, target(t, CWD, a[0], NOFOLLOW), *a[1:5]),
    "fsetxattr": lambda t, a: attr.set_extended(t, target(t, a[0], None), *a[1:5]),
    "setxattrat": lambda t, a: attr.set_extended_by_args(t, target(t, *a[:3]), *a[3:6]),
    "removexattr": lambda t, a: attr.remove_extended(t, target(t, CWD, a[0]), a[1]),
    "lremovexattr": lambda t, a: attr.remove_extended(t, target(t, CWD, a[0], NOFOLLOW), a[1]),
    "fremovexattr": lambda t, a: attr.remove_extended(t, target(t, a[0], None), a[1]),
    "removexattrat": lambda t, a: attr.remove_extended(t, target(t, *a[:3]), a[3]),
    "file_setattr": lambda t, a: attr.file_attributes(t, target(t, a[0], a[1], a[4]), *a[2:4]),
    "ioctl": lambda t, a: attr.by_ioctl(t, *a[:3]),
}

# These can overwrite through the descriptor in their first argument. The task does them itself.
OVERWRITES = ("ftruncate", "fallocate", "fcntl", "pwritev2")

# Each gives all that is to be judged of the syscall. For most there is nothing.
SOCKETS: dict[str, Callable[[HeldTask, list[int]], Iterable[Change]]] = {
    "connect": lambda t, a: sockets.connect(t, *a[1:3]),
    "sendto": lambda t, a: sockets.connect(t, *a[4:6]),
    "sendmsg": lambda t, a: sockets.send(t, a[1], 1),
    "sendmmsg": lambda t, a: sockets.send(t, *a[1:3]),
    "bind": lambda t, a: sockets.bind(t, *a[1:3]),
    "listen": lambda t, a: sockets.listen(t, a[0]),
}
