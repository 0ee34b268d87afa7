"""Hooks that the kernel skips.

While a task is preempted in a raw tracepoint's program or an `fmod_ret` one, that program does not
run for other tasks on the same CPU.
"""

import os
import re

from agentwatch.core.linux.cgroups import Cgroup
from agentwatch.kernel import libbpf

SPARE = "_spare"  # ends the name of a program that does what another was skipped for
_FIRST = "_first"
_OVERRIDE = "AGENTWATCH_PREEMPTIBLE"
_PREEMPTS_TRACEPOINTS = (7, 0)  # from which on no setting keeps a stock kernel from preempting

REMEDY = (
    "the kernel has skipped hooks while the run was busy, so it may have acted unseen. If this "
    f"happens again, restart the daemon with {_OVERRIDE}=1, or boot with preempt=voluntary"
)


def release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def is_preemptible() -> bool:
    """As far as the kernel's name and command line tell. A wrong no is caught by `SkipWatch`."""
    if _OVERRIDE in os.environ:
        return os.environ[_OVERRIDE] == "1"
    words = os.uname().version.split()
    if "PREEMPT_DYNAMIC" not in words:
        return "PREEMPT" in words or "PREEMPT_RT" in words
    with open("/proc/cmdline", "rb") as line:
        modes = re.findall(rb"(?<!\S)preempt=(\w+)", line.read())
    return modes[-1] in (b"full", b"lazy") if modes else release() >= _PREEMPTS_TRACEPOINTS


def skips_tracepoints() -> bool:
    return is_preemptible() and (release() >= _PREEMPTS_TRACEPOINTS or _OVERRIDE in os.environ)


def is_wanted(program: str, spares: bool) -> bool:
    return program != "sys_exit" if spares else not program.endswith((SPARE, _FIRST))


def tracepoints(programs: dict[str, int]) -> list[list[int]]:
    """The programs of each tracepoint, given all by the names of their pins."""
    found: dict[str, list[int]] = {}
    for name, fd in programs.items():
        kind, _, hook = name.partition("-")
        if kind in ("raw_tp", "tp"):
            found.setdefault(hook.removesuffix(SPARE).removesuffix(_FIRST), []).append(fd)
    return list(found.values())


class SkipWatch:
    """The kernel counts skips by program, and does not say whose action they concerned."""

    def __init__(self, hooks: list[list[int]], cgroup: Cgroup) -> None:
        self._hooks, self._cgroup = hooks, cgroup
        self._last = self._count()

    def may_have_missed(self) -> bool:
        """Whether, since the last look, the run has worked and all of a hook's programs skipped."""
        (cpu_before, before), (cpu, now) = self._last, self._count()
        self._last = cpu, now
        return cpu != cpu_before and any(
            all(map(int.__ne__, *both)) for both in zip(before, now, strict=True)
        )

    def _count(self) -> tuple[int, list[list[int]]]:
        misses = [list(map(libbpf.recursion_misses, hook)) for hook in self._hooks]
        return self._cgroup.cpu_microseconds(), misses
