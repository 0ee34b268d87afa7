"""The last resort: the kernel stops each process that writes to a ring that is nearly full."""

import contextlib
import os
import signal

from agentwatch.core.linux.cgroups import Cgroup
from agentwatch.kernel.maps import HashMap


def release(braked: HashMap, run_no: int, cgroup: Cgroup) -> None:
    """Continues those of one run."""
    stopped = [pid for (pid,) in list(braked) if braked.get(pid) == (run_no,)]
    members = set(cgroup.pids()) if stopped else ()
    for pid in stopped:
        braked.discard(pid)  # first: see `settle` in ebpf/event.h
        if pid in members:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
