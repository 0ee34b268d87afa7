"""A file with hard links can be changed through a name that is skipped, or that is gone."""

import contextlib
import os
from collections.abc import Callable, Iterable

from agentwatch.sandbox.warden import trees
from agentwatch.sandbox.warden.holds.change import pinned
from agentwatch.undo.steps import FileState

_MAX_PINS = 1024
_DELETED = b" (deleted)"


class Aliases:
    """Has the files known to have a skipped name. `folders` are searched for one that is kept."""

    def __init__(self, keeps: Callable[[bytes], bool], folders: Iterable[str]) -> None:
        self._keeps, self._folders = keeps, folders
        self._pins: dict[tuple[int, int], int] = {}

    def __bool__(self) -> bool:
        return bool(self._pins)

    def __contains__(self, state: FileState) -> bool:
        return (state.device, state.inode) in self._pins

    def add(self, pin: int, state: FileState) -> None:
        if state not in self:
            if len(self._pins) == _MAX_PINS:
                os.close(self._pins.pop(next(iter(self._pins))))
            self._pins[state.device, state.inode] = os.dup(pin)

    def kept_as(self, state: FileState) -> tuple[int, bytes] | None:
        """A pin and a kept path of a file that was reached through a skipped one."""
        pin = self._pins.get((state.device, state.inode))
        return (pin, path) if pin is not None and (path := self.kept_name(pin)) else None

    def kept_name(self, pin: int) -> bytes | None:
        """A pin follows renames, but not a file to its other names. This moves it to one."""
        path = os.readlink(pinned(pin))
        if self._keeps(path) and not _is_gone(path, pin):
            return path
        for folder in map(os.fsencode, self._folders if os.fstat(pin).st_nlink else ()):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                top = os.open(folder, os.O_PATH)
                stack.callback(os.close, top)
                for fd, rest in trees.walk(top):
                    path = folder.rstrip(b"/") + rest
                    if os.path.sameopenfile(fd, pin) and self._keeps(path):
                        os.dup2(fd, pin, inheritable=False)
                        return path
        return None


def last_name(pin: int) -> bytes:
    try:
        path = os.readlink(pinned(pin))
    except OSError:  # its folder has been moved, and the path is now too long
        return b""
    return path.removesuffix(_DELETED) if _is_gone(path, pin) else path


def _is_gone(path: bytes, pin: int) -> bool:
    try:
        return path.endswith(_DELETED) and not os.path.samestat(os.lstat(path), os.fstat(pin))
    except OSError:
        return True
