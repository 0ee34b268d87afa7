"""In a run, a read-only copy with placeholders lies over each file that supplies secrets."""

import contextlib
import os
import stat
from collections.abc import Iterable

from agentwatch.core.linux import syscalls
from agentwatch.sandbox.mounts import mount_api
from agentwatch.sandbox.plan import CoveredFile

_IN_MOVED_TO, _IN_CREATE = 0x80, 0x100


class PlaceholderCopies:
    """Of the run's init. The kernel drops a mount when an editor outside replaces its file."""

    def __init__(self, workshop: str) -> None:
        self._workshop = workshop
        self._copies: dict[str, int] = {}
        self.notices: list[int] = []  # readable when it is time to `renew`

    def lay(self, file: CoveredFile, names: Iterable[str]) -> None:
        if not self.notices:
            os.mkdir(self._workshop, 0)
            self.notices = [syscalls.syscall("inotify_init1", os.O_CLOEXEC | os.O_NONBLOCK)]
        copy = f"{self._workshop}/{os.urandom(8).hex()}"
        with open(copy, "xb") as written:
            written.write(os.fsencode(file.text))
            os.fchown(written.fileno(), file.uid, file.gid)
            os.fchmod(written.fileno(), file.mode)
        for name in names:
            self._copies[name] = mount_api.locate(copy)
            with contextlib.suppress(FileNotFoundError):
                folder, events = os.path.dirname(name), _IN_MOVED_TO | _IN_CREATE
                syscalls.syscall("inotify_add_watch", self.notices[0], folder, events)
        self.renew()

    def renew(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.notices[0], 1 << 16)
        for name, copy in self._copies.items():
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                _cover(name, copy)


def _cover(name: str, copy: int) -> None:
    target = mount_api.locate(name)
    try:
        status = os.fstat(target)
        if not stat.S_ISDIR(status.st_mode) and not os.path.samestat(status, os.fstat(copy)):
            mount_api.bind(copy, target)
    finally:
        os.close(target)
