"""Which cgroups may become a run."""

import os
from collections.abc import Iterable

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux.cgroups import Cgroup
from agentwatch.core.paths import beneath
from agentwatch.daemon.state import killing

_ROOT_ID = 1


def check(cgroup: Cgroup, taken: Iterable[tuple[Cgroup, str]]) -> None:
    """Raises AgentwatchError with the cause. `taken` has the runs' cgroups, and whose each is."""
    if why := _why_unfit(cgroup) or _why_taken(cgroup, taken):
        raise AgentwatchError(f"cannot attach to {cgroup.path}: {why}")


def _why_unfit(cgroup: Cgroup) -> str | None:
    if not os.path.isdir(cgroup.path):
        return "there is no such cgroup"
    if not cgroup.name:
        return "it is no folder of cgroup v2"
    if cgroup.id == _ROOT_ID:
        return "it is the root cgroup, which holds the whole machine, the daemon included"
    if cgroup.holds(os.getpid()):
        return "it is the daemon's own cgroup, or lies above that"
    if cgroup.holds(1):
        return "it holds process 1, whose children would all become the run's"
    with open(cgroup.path + "/cgroup.type", "rb") as kind:
        if kind.read().strip() == b"threaded":
            return "it holds threads, not whole processes; attach to the cgroup above"
    return None


def _why_taken(cgroup: Cgroup, taken: Iterable[tuple[Cgroup, str]]) -> str | None:
    own = cgroup.name or ""
    for other, whose in taken:
        if other.name == own:
            return f"it is already the cgroup of {whose}"
        if other.name and beneath(own, other.name):
            return f"it lies in the cgroup of {whose}"
        if other.name and beneath(other.name, own):
            return f"it holds the cgroup of {whose}"
    for folder, _, _ in os.walk(cgroup.path):  # for the runs of other installations
        if found := killing.OWN_CGROUP.search(folder):
            return f"{folder} belongs to run {found[1]}"
    return None
