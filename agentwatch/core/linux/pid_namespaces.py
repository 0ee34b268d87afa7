"""The daemon and `run` tell each other pids, so these must mean the same to both, and in /proc."""

import os

from agentwatch.core.errors import AgentwatchError

_REMEDY = (
    "Start both in the same one (for a container: --pid=host), or give each its own --state-dir"
)
APART = f"the daemon is in another PID namespace than this command. {_REMEDY}"
OF_RUNS = f"runs are alive that were started in another PID namespace than this daemon. {_REMEDY}"


def own() -> int:
    """This process's namespace. Raises AgentwatchError unless /proc shows that one."""
    try:
        with open("/proc/self/status", "rb") as status:
            pids = next(line for line in status if line.startswith(b"NSpid:")).split()[1:]
    except FileNotFoundError:
        pids = []
    if len(pids) != 1:
        raise AgentwatchError(
            "/proc does not show this command's PID namespace. Mount a /proc of its own, as "
            "`unshare --pid --fork --mount-proc` does"
        )
    return os.stat("/proc/self/ns/pid").st_ino
