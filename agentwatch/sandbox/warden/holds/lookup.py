"""Finds what a task's path names, as the task itself would.

The kernel does the look-up wherever it can. But the warden has no pid in the run's /proc, so a
path through /proc/self, as /dev/stdout is, has to be walked here.
"""

import errno
import functools
import os
import stat

from agentwatch.core.linux.syscalls import AT_FDCWD
from agentwatch.kernel.questions import Subject
from agentwatch.sandbox.mounts.mount_api import (
    RESOLVE_NO_MAGICLINKS,
    RESOLVE_NO_SYMLINKS,
    open_resolving,
)
from agentwatch.sandbox.warden.holds.task import HeldTask, failure

_MAX_LINKS = 40
_PROC_ROOT_INODE = 1
_SELF = (b"self", b"thread-self")


class TaskPath:
    """For one hold. `resolve` has openat2's restrictions."""

    def __init__(self, task: HeldTask, descriptor: int, path: bytes, resolve: int = 0) -> None:
        if not path:
            raise failure(errno.ENOENT)
        self._task, self._path, self._resolve = task, path, resolve
        # An absolute path ignores the descriptor, unless openat2 makes that its root.
        self._start = task.pin(descriptor) if resolve or path[:1] != b"/" else AT_FDCWD

    def object(self, follow: bool) -> int:
        return self._pin(self._start, self._path, follow)

    def entry(self) -> tuple[int, bytes]:
        """The folder, and the last name as it was typed: with any slashes after it."""
        name = self._path.rstrip(b"/").rpartition(b"/")[2]
        if not name:
            return self.object(True), b"/"
        at = self._path.rindex(name)
        folder = self._pin(self._start, self._path[:at], True) if at else self._start
        return folder, self._path[at:]

    def demands_folder(self) -> bool:
        """Whether a slash follows the last name, in a folder that exists."""
        return self._path.endswith(b"/") and self.entry()[1].rstrip(b"/") not in (b"", b".", b"..")

    def new_file(self, follow: bool) -> Subject:
        """Where O_CREAT makes its file. That may be at the end of a dangling symlink."""
        for _ in range(_MAX_LINKS):
            folder, name = self.entry()
            if name.endswith(b"/"):
                raise failure(errno.EISDIR)
            try:
                target = os.readlink(name, dir_fd=folder) if follow else None
            except OSError:
                target = None
            if target is None:
                return Subject(folder, name)
            if self._resolve:  # whose restrictions count from where the look-up began
                self._path = os.path.join(self._path.removesuffix(name), target)
            else:
                self._start, self._path = folder, target
        raise failure(errno.ELOOP)

    def _pin(self, start: int, path: bytes, follow: bool) -> int:
        flags = os.O_PATH if follow else os.O_PATH | os.O_NOFOLLOW
        keep = self._task.keep
        try:
            return keep(open_resolving(path, flags, self._resolve | RESOLVE_NO_SYMLINKS, start))
        except OSError as error:
            if error.errno != errno.ELOOP or self._resolve & RESOLVE_NO_SYMLINKS:
                raise
        try:
            return keep(open_resolving(path, flags, self._resolve | RESOLVE_NO_MAGICLINKS, start))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ELOOP) or self._resolve:
                raise
        return self._walk(start, path, follow)

    def _walk(self, here: int, path: bytes, follow: bool) -> int:
        ahead, links = _names(path), 0
        while ahead:
            if not (name := ahead.pop()):
                if not stat.S_ISDIR(os.fstat(here).st_mode):
                    raise failure(errno.ENOTDIR)
                continue
            found = self._task.keep(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=here))
            status = os.fstat(found)
            if not stat.S_ISLNK(status.st_mode) or not (ahead or follow):
                here = found
            elif (links := links + 1) > _MAX_LINKS:
                raise failure(errno.ELOOP)
            elif status.st_dev != proc_device():
                _check_may_follow(here, name)
                ahead += _names(os.readlink(name, dir_fd=here))
            elif os.fstat(here).st_ino != _PROC_ROOT_INODE:  # a link to an object, not to a name
                here = self._task.keep(os.open(name, os.O_PATH, dir_fd=here))
            elif name not in _SELF:
                ahead += _names(os.readlink(name, dir_fd=here))
            elif len(ahead) > 1 and ahead[-1] == b"fd" and ahead[-2].isdigit() and follow:
                # Through the machine's /proc, which works for an undumpable task too.
                link = f"{ahead.pop().decode()}/{ahead.pop().decode()}"
                here = self._task.own_descriptor = self._task.pin_link(link)
            else:
                ahead += _names(self._own_folder(name))
        return here

    def _own_folder(self, name: bytes) -> bytes:
        status = self._task.status
        process, thread = status["NStgid"][-1], status["NSpid"][-1]
        return (process if name == b"self" else f"{process}/task/{thread}").encode()


@functools.cache
def proc_device() -> int:
    """That of the run's own /proc. Any other mount of procfs is hidden."""
    return os.stat("/proc").st_dev


def _names(path: bytes) -> list[bytes]:
    """The last first. A slash at the start is the root. One at the end gives an empty name."""
    names = [name for name in path.split(b"/") if name]
    if path.startswith(b"/"):
        names.insert(0, b"/")
    if path.endswith(b"/"):
        names.append(b"")
    return names[::-1]


def _check_may_follow(folder: int, name: bytes) -> None:
    """The kernel refuses another user's symlink in a shared folder (fs.protected_symlinks)."""
    try:
        os.stat(name, dir_fd=folder)
    except PermissionError:
        if os.fstat(folder).st_mode & stat.S_ISVTX:
            raise
    except OSError:
        pass
