"""A run's own /dev/pts. In the machine's, an agent could read what its user types elsewhere."""

import contextlib
import os

from agentwatch.core.linux.mountinfo import Mount
from agentwatch.core.linux.syscalls import MS_NOEXEC, MS_NOSUID, mount
from agentwatch.sandbox.mounts import mount_api

_PTS = "/dev/pts"


def separate(table: list[Mount]) -> None:
    """Start afresh, and keep the terminals behind stdio under their names."""
    if not os.path.isdir(_PTS):
        return
    with contextlib.ExitStack() as opened:

        def locate(path: str) -> int:
            fd = mount_api.locate(path)
            opened.callback(os.close, fd)
            return fd

        kept = {number: locate(f"{_PTS}/{number}") for number in _behind_stdio()}
        mount("devpts", _PTS, "devpts", MS_NOSUID | MS_NOEXEC, "mode=600,ptmxmode=666")
        if any(each.point == "/dev/ptmx" for each in table):  # tied to the old one, as in LXC
            mount_api.bind(locate(_PTS + "/ptmx"), locate("/dev/ptmx"))
        # A name exists only while its master is open, and numbers are handed out in order.
        for number in range(max(kept, default=-1) + 1):
            master = os.open(_PTS + "/ptmx", os.O_RDWR | os.O_NOCTTY)
            if number in kept:
                mount_api.bind(kept[number], locate(f"{_PTS}/{number}"))
            else:
                opened.callback(os.close, master)


def _behind_stdio() -> set[int]:
    numbers = set()
    for fd in range(3):
        with contextlib.suppress(OSError, ValueError):
            numbers.add(int(os.ttyname(fd).removeprefix(_PTS + "/")))
    return numbers
