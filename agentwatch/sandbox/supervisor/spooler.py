"""Keeps a run's ring from filling, with or without a daemon.

What the daemon has not taken in time goes to the spool. If that cannot keep up, or may not grow,
the run is frozen, which no shell or `wait` can see.
"""

import errno
import os
import select
import time
from collections.abc import Callable
from typing import NoReturn

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.linux.cgroups import BorrowedCgroup, Cgroup
from agentwatch.core.wire import Message
from agentwatch.kernel import abi, libbpf, loader
from agentwatch.kernel.events import brakes
from agentwatch.kernel.events.feeds import ring_of
from agentwatch.kernel.events.spool import Spool
from agentwatch.kernel.hooks.preemption import SkipWatch
from agentwatch.kernel.maps import HashMap

MAX_SPOOL_BYTES = 1 << 30
_BEHIND_BYTES = 32 << 20  # how far a run may get ahead of a daemon that is working
_PATIENCE = 2.0  # seconds after which a daemon that stores nothing counts as not working
_SPARE_BYTES = 8 << 20
_COPY_BYTES = 1 << 20
_TICK = 0.5
_PAUSED_TICK = 0.005
_SHORTEST_WAIT = 0.001
_GUARD_TICK = 0.25
_TELL_AFTER = 3.0


class Spooler:
    """`copy`, `brake` and `guard` each need a thread, as a write to a slow disk blocks."""

    def __init__(self, layout: Layout, run: Message, say: Callable[[str], None]) -> None:
        self._no, self._say = run["spooled"], say
        if attached := run.get("attachment"):
            self._cgroup: Cgroup = BorrowedCgroup.of(attached)
        else:
            self._cgroup = Cgroup(run["cgroup"])
        if not (ring := ring_of(libbpf.pinned(f"{layout.pins}/maps/rings"), self._no)):
            raise AgentwatchError("the run has no ring")
        self._ring, self._spool, self._live = ring, Spool(layout.spool(run["run"])), layout.live
        self._braked = HashMap(libbpf.pinned(f"{layout.pins}/maps/braked"), "I", "I")
        self._pins, self._kills = layout.pins, not attached and run["mode"] == "enforce"
        self._stored, self._moved = 0, time.monotonic()
        self._ceiling = _BEHIND_BYTES
        self._obstacle: str | None = None

    def copy(self) -> NoReturn:
        ring, wakeups = self._ring, self._wakeups()
        old, aged = 0, time.monotonic()  # all before `old` has waited for a tick
        while True:
            due = 0
            if time.monotonic() - aged >= _TICK:
                due, old, aged = old, ring.produced, time.monotonic()
            self._follow_daemon()
            while (ring.fill >= abi.WAKE_AT or ring.consumed < due) and self._copy_some():
                self._follow_daemon()
            _wait(wakeups, _PAUSED_TICK if ring.fill >= abi.WAKE_AT else _TICK)

    def brake(self) -> NoReturn:
        ring, wakeups = self._ring, self._wakeups()
        while True:
            if ring.fill > abi.FREEZE_AT or ring.is_paused:  # by a spooler before this one
                self._pause()
            brakes.release(self._braked, self._no, self._cgroup)
            _wait(wakeups, _TICK)

    def guard(self) -> NoReturn:
        """Fails closed where the kernel has skipped a hook, also while there is no daemon."""
        watch = SkipWatch(loader.programs(self._pins))
        while True:
            if watch.suspects([self._cgroup]):
                self._ring.note_missed()
                if self._kills:
                    self._cgroup.kill()
            time.sleep(_GUARD_TICK)

    def _pause(self) -> None:
        ring, since, told = self._ring, time.monotonic(), False
        self._cgroup.freeze(True)
        ring.is_paused = True
        while ring.fill > abi.FREEZE_AT - abi.WAKE_AT:
            time.sleep(_PAUSED_TICK)
            if not told and time.monotonic() - since > _TELL_AFTER:
                why = self._obstacle or "the disk is slow"
                self._say(f"the run is paused until its events can be recorded: {why}")
                told = True
        brakes.release(self._braked, self._no, self._cgroup)
        ring.is_paused = False
        self._cgroup.freeze(False)
        if told:
            self._say("the run goes on")

    def _follow_daemon(self) -> None:
        """A run that is far ahead may add half of what the daemon takes away."""
        ring, stored, now = self._ring, self._ring.stored, time.monotonic()
        if stored > ring.consumed:
            ring.advance(stored)
        self._spool.trim(stored)
        if stored > self._stored or stored == ring.produced:
            allowed = min(self._ceiling, ring.consumed - self._stored)
            self._ceiling = max(_BEHIND_BYTES, allowed - (stored - self._stored) // 2)
            self._stored, self._moved = stored, now
        elif now - self._moved > _PATIENCE:
            self._ceiling = MAX_SPOOL_BYTES

    def _copy_some(self) -> bool:
        ring = self._ring
        position = ring.consumed
        waiting = position - self._stored
        if waiting >= self._ceiling:
            self._obstacle = f"{waiting >> 20} MiB of them wait for the daemon"
            return False
        try:
            disk = os.statvfs(self._live)
            # The store must have room to take them in.
            if disk.f_bavail * disk.f_frsize < waiting + _SPARE_BYTES:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if records := ring.whole_records(position, _COPY_BYTES):
                self._spool.append(position, records)
        except OSError as error:
            self._obstacle = f"cannot write {self._spool.folder}: {error.strerror}"
            return False
        ring.advance(position + len(records))
        self._obstacle = None
        return bool(records)

    def _wakeups(self) -> select.epoll:
        wakeups = select.epoll()
        wakeups.register(self._ring.fd, select.EPOLLIN | select.EPOLLET)
        return wakeups


def _wait(wakeups: select.epoll, timeout: float) -> None:
    """Each breach is a wake-up, and a flood of them must not keep a CPU busy at our priority."""
    time.sleep(_SHORTEST_WAIT)
    wakeups.poll(timeout)
