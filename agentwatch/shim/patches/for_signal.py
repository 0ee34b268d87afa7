"""`signal`: once a program has a handler, the syscalls that the warden holds are tried again.

A signal that comes in the moment before a hold is received fails the syscall with EINTR. Python
tries `open` again by itself, but not the calls below, which never fail so without a warden.
"""

import _socket
import errno
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

_HELD = (
    *("chmod", "chown", "fchmod", "fchown", "lchown", "link", "mkdir", "remove", "removexattr"),
    *("rename", "replace", "rmdir", "setxattr", "symlink", "truncate", "unlink", "utime"),
)
_ABILITIES = ("supports_dir_fd", "supports_fd", "supports_follow_symlinks")


class _Retried:
    """Not a function, which would turn into a method where a class keeps it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        functools.update_wrapper(self, function)

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        while True:
            try:
                return self._function(*args, **options)
            except InterruptedError:  # the handler has run, and has raised nothing
                continue

    def __reduce__(self) -> str:
        return self._function.__name__

    def __repr__(self) -> str:
        return repr(self._function)


@functools.cache
def install() -> None:
    import posix

    for name in _HELD:
        plain = getattr(posix, name)
        retried = _Retried(plain)
        setattr(posix, name, retried)
        for module in list(sys.modules.values()):  # `os`, and all that took the name from it
            if getattr(module, "__dict__", {}).get(name) is plain:
                vars(module)[name] = retried
        for able in (getattr(os, ability) for ability in _ABILITIES):
            if plain in able:
                able.add(retried)
    _patch_sockets()


def _patch_sockets() -> None:
    import socket

    plain = _socket.socket

    def bind(self: Any, address: Any) -> None:
        _Retried(plain.bind)(self, address)

    def listen(self: Any, *backlog: int) -> None:
        _Retried(plain.listen)(self, *backlog)

    def connect(self: Any, address: Any) -> None:
        """After EINTR, Python waits for the connection to go on. This one has never begun."""
        while True:
            try:
                plain.connect(self, address)
            except InterruptedError:
                continue
            if not _never_began(self):
                return

    def connect_ex(self: Any, address: Any) -> int:
        while True:
            error: int = plain.connect_ex(self, address)
            if error != errno.EINTR and (error or not _never_began(self)):
                return error

    for patch in (bind, listen, connect, connect_ex):
        setattr(socket.socket, patch.__name__, patch)


def _never_began(sock: Any) -> bool:
    """A TCP connection that was made and at once reset has no peer either, but it has a port."""
    try:
        sock.getpeername()
    except OSError as error:
        if error.errno != errno.ENOTCONN:
            return False
        return sock.family == _socket.AF_UNIX or not sock.getsockname()[1]
    return False
