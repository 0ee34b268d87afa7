"""Signals to a run's processes, and to no others."""

import contextlib
import os
import re
import signal
from collections.abc import Iterable

from agentwatch.core.linux import cgroups, syscalls
from agentwatch.core.linux.cgroups import Cgroup
from agentwatch.daemon.state.live import LiveCall, LiveRun
from agentwatch.kernel.engine import Engine
from agentwatch.policy.judge import verdicts

CGROUP_PREFIX = "agentwatch-"
# A run's own cgroup, or that of its proxy or spooler.
OWN_CGROUP = re.compile(rf"/{CGROUP_PREFIX}([0-9a-f]{{12}})(?:\.proxy|\.spooler)?(?:/|$)")
_RUN_CGROUP = re.compile(rf"^0::.*?/{CGROUP_PREFIX}([0-9a-f]{{12}})(?:/|$)", re.MULTILINE)


def proxy_cgroup(of_run: str) -> Cgroup:
    """Beside the run's. By it a gateway knows for which run the egress proxy connects."""
    return Cgroup(of_run + ".proxy")


def spooler_cgroup(run_id: str) -> Cgroup:
    """For an attached run. At the top, as a service's end takes all that lies in its cgroup."""
    return Cgroup(f"{cgroups.folder_of('/') or cgroups.own()}/{CGROUP_PREFIX}{run_id}.spooler")


def run_of(pid: int, runs: Iterable[LiveRun]) -> LiveRun | None:
    """Not by its cgroup's name alone: whoever has a cgroup delegated can name those beneath it."""
    named = run_id_of(pid)
    likely = (run for run in runs if run.id == named or (run.attachment and not run.ending))
    return next((run for run in likely if run.cgroup.holds(pid)), None)


def run_id_of(pid: int) -> str | None:
    """The id of the run, of any installation, that the process is in."""
    with open(f"/proc/{pid}/cgroup", encoding="utf-8", errors="replace") as table:
        found = _RUN_CGROUP.search(table.read())
    return found[1] if found else None


def send(run: LiveRun, pid: int, number: int) -> bool:
    """The descriptor keeps a pid that is used again from being hit."""
    with contextlib.suppress(OSError):
        process = syscalls.pidfd_open(pid)
        try:
            if run.cgroup.holds(pid):
                syscalls.syscall("pidfd_send_signal", process, number, None, 0)
                return True
        finally:
            os.close(process)
    return False


def kill_call(engine: Engine, run: LiveRun, call_no: int) -> None:
    """Every process sealed to the call or to one within it. The flag catches their forks."""
    with run.lock:
        doomed = [call for call in run.calls.values() if _is_within(call, call_no)]
        for call in doomed:
            if call.slot:
                engine.calls[call.slot].killed = 1
    seals = {call_no, *(call.no for call in doomed)}
    for pid in {task.pid for task in engine.all_tasks() if task.seal in seals}:
        send(run, pid, signal.SIGKILL)


def _is_within(call: LiveCall | None, no: int) -> bool:
    while call and call.no != no:
        call = call.limit
    return call is not None


def respond(
    engine: Engine,
    run: LiveRun,
    call_no: int,
    pid: int,
    forbidden: bool,
    refused: bool,
    spared: bool,
) -> bool:
    """The policy's response to a breach that only user space could see. True if it killed."""
    response = verdicts.response(run.policy.compiled, forbidden)
    if run.audit or (run.attachment and (run.ending or response in ("deny", "ask"))):
        return False
    if response == "kill_run":
        run.cgroup.kill()
        return True
    killed = not (refused and (spared or response in ("deny", "ask"))) and send(
        run, pid, signal.SIGKILL
    )
    if response == "kill_call" and call_no:
        kill_call(engine, run, call_no)
    return killed
