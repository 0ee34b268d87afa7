"""Marks on the run's own mounts, which refuse the reads and starts that Landlock has to allow."""

import contextlib
import os
import select
from typing import NoReturn

from agentwatch.core.linux import mountinfo
from agentwatch.kernel import questions as q
from agentwatch.kernel.questions import KernelJudge
from agentwatch.sandbox.warden.fanotify import OPEN_EXEC_PERM, Fanotify
from agentwatch.sandbox.warden.holds.change import pinned
from agentwatch.sandbox.warden.ignoring import IgnoreMarks
from agentwatch.sandbox.warden.native.shared import wait_for_close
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
        while True:
            for mask, fd, tid in self._group.take():
                epoch = self._ignored.epoch
                answer = self._judge.ask_marked(fd, tid, bool(mask & OPEN_EXEC_PERM))
                if mask & OPEN_EXEC_PERM:
                    wait_for_close()
                elif answer & q.A_COMMON:
                    self._allow_and_consider(fd, epoch)
                    continue
                self._group.answer(fd, bool(answer))
                os.close(fd)

    def _allow_and_consider(self, fd: int, epoch: int) -> None:
        """The task goes on while its folder is listed. A pin does not count as an open file."""
        pin = None
        with contextlib.suppress(OSError):
            pin = os.open(pinned(fd), os.O_PATH)
        self._group.answer(fd, True)
        os.close(fd)
        if pin is not None:
            with contextlib.suppress(OSError):
                self._ignored.consider(pin, epoch)
            os.close(pin)
