"""Who stopped a run and why, on its way from `stop` to the run's supervisor and to the daemon.

It is an extended attribute of the run's cgroup, or of its spooler's if the run is attached. So it
needs no daemon, no store and no room on a disk, and no process of the run can set it.
"""

import json
import os
from typing import NamedTuple

_ATTRIBUTE = "trusted.agentwatch.stop"


class StopNote(NamedTuple):
    user: str
    why: str | None
    time: int  # nanoseconds since the epoch


def leave(cgroup: str, note: StopNote) -> None:
    """The first note stays."""
    os.setxattr(cgroup, _ATTRIBUTE, json.dumps(note).encode("ascii"), os.XATTR_CREATE)


def find(cgroup: str) -> StopNote | None:
    try:
        return StopNote(*json.loads(os.getxattr(cgroup, _ATTRIBUTE)))
    except OSError:  # nobody has stopped it, or the cgroup is gone
        return None
