"""Marks on the run's own mounts, which refuse the reads and starts that Landlock has to allow."""

import contextlib
import os
import select
from typing import NoReturn

from agentwatch.core.linux import mountinfo
from agentwatch.kernel import questions as q
from agentwatch.kernel.questions import KernelJudge, Subject
from agentwatch.sandbox.warden.fanotify import OPEN_EXEC_PERM, Fanotify, StoppedOpen
from agentwatch.sandbox.warden.ignoring import IgnoreMarks
from agentwatch.sandbox.warden.stand_in import with_reserve

# The kernel's own file systems, where Landlock stays as tight as it can be.
_UNMARKED = frozenset({"proc", "sysfs", "cgroup", "cgroup2", "devpts", "autofs", "nsfs", "bpf"})


class Marks:
    """For a thread that has become the agent's equal. `mounts` is the run's mountinfo."""

    def __init__(
        self, group: Fanotify, judge: KernelJudge, ignored: IgnoreMarks, mounts: int
    ) -> None:
        self._group, self._judge, self._ignored, self._mounts = group, judge, ignored, mounts

    def mark_mounts(self) -> list[str]:
        """Gives the places that could not be marked. There the engine still kills."""
        with open(self._mounts, "rb", closefd=False) as table:
            table.seek(0)
            mounts = {mount.point: mount for mount in mountinfo.parse(table)}  # the topmost of each
        failed = []
        for point, mount in mounts.items():
            if mount.kind in _UNMARKED or point.startswith(("/proc/", "/sys/")):
                continue
            try:
                with_reserve(self._group.mark_mount, point)
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                pass  # covered by another mount, or another user's FUSE: out of the agent's reach
            except OSError:
                failed.append(point)
        return failed

    def follow_mounts(self) -> NoReturn:
        """On a thread of its own, as a network file system may be slow to answer."""
        changes = select.poll()
        changes.register(self._mounts, select.POLLPRI)
        while True:
            changes.poll()
            self.mark_mounts()

    def serve(self) -> NoReturn:
        ready = select.poll()
        ready.register(self._group, select.POLLIN)
        ready.register(self._ignored, select.POLLIN)
        while True:
            for fd, _ in ready.poll():
                if fd == self._ignored.fileno():
                    self._ignored.follow_changes()
                    continue
                for stopped in self._group.take():
                    self._answer(stopped)

    def _answer(self, stopped: StoppedOpen) -> None:
        kind = q.ASK_EXEC if stopped.mask & OPEN_EXEC_PERM else q.ASK_OPEN
        epoch = self._ignored.epoch
        try:
            status = os.fstat(stopped.fd)
        except OSError:  # as on a stale network file system
            status = None
        flags = 0 if status and status.st_size else q.Q_MAY_BE_NEW
        answer = self._judge.ask(kind, stopped.tid, Subject(stopped.fd), flags=flags)
        if answer & q.A_COMMON and status:
            with contextlib.suppress(OSError):
                self._ignored.consider(stopped.fd, status, epoch)
        with contextlib.suppress(FileNotFoundError):  # its task has died
            self._group.answer(stopped, bool(answer))
        os.close(stopped.fd)
