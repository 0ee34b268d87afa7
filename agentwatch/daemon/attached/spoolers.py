"""An attached run's spooler. It has a cgroup of its own, so that it outlives the daemon's."""

import contextlib
import json
import os
import subprocess
import time

from agentwatch.core.layout import Layout
from agentwatch.core.linux.cgroups import Cgroup
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import libbpf
from agentwatch.kernel.events import brakes
from agentwatch.kernel.events.feeds import ring_of
from agentwatch.kernel.maps import HashMap
from agentwatch.sandbox.caller import own_command

_RETRY = 2.0  # seconds


class SpoolerProcess:
    def __init__(self, layout: Layout, run: LiveRun) -> None:
        self._layout, self._run = layout, run
        self._child: subprocess.Popen[bytes] | None = None
        self._due = 0.0

    def keep_up(self) -> None:
        """Starts one, unless there is one, be it an earlier daemon's."""
        run, home = self._run, self._run.own_cgroup
        if home.populated() or time.monotonic() < self._due:
            return
        self.reap()
        self._due = time.monotonic() + _RETRY
        order = {"run": run.id, "spooled": run.no, "attachment": run.attachment}
        # With none of the daemon's descriptors, so that nobody waits for the end of its output.
        self._child = subprocess.Popen(
            [*own_command(), "--spool", self._layout.root, json.dumps(order)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        home.take(self._child.pid)

    def reap(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()
            self._child = None


def lift_pauses(layout: Layout, run_no: int, cgroup: Cgroup) -> None:
    """Once the spooler is gone: whatever waits for room in the run's ring goes on."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        rings, braked = (libbpf.pinned(f"{layout.pins}/maps/{n}") for n in ("rings", "braked"))
        stack.callback(os.close, rings)
        stack.callback(os.close, braked)
        brakes.release(HashMap(braked, "I", "I"), run_no, cgroup)
        if (ring := ring_of(rings, run_no)) and ring.is_paused:
            cgroup.freeze(False)
            ring.is_paused = False
