"""Hooks that the kernel skips.

While a task is preempted in a raw tracepoint's program or an `fmod_ret` one, that program does not
run for other tasks on the same CPU.
"""

import contextlib
import functools
import operator
import os
import re
from collections.abc import Callable, Mapping, Sequence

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


def undisturbed(function: Callable[..., int]) -> Callable[..., int]:
    """For a map's syscall. While a task is preempted in one, perf's tracepoint is skipped."""

    def at_real_time(*arguments: object) -> int:
        before = os.sched_getscheduler(0), os.sched_getparam(0)
        with contextlib.suppress(PermissionError):
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        try:
            return function(*arguments)
        finally:
            os.sched_setscheduler(0, *before)

    return at_real_time if _has_spares() else function


_has_spares = functools.cache(skips_tracepoints)


class SkipWatch:
    """The kernel counts skips by program, and does not say whose action they concerned."""

    def __init__(self, programs: Mapping[str, int]) -> None:
        """`programs` are by the names of their pins."""
        self._hooks: dict[str, list[int]] = {}
        for name, fd in programs.items():
            kind, _, hook = name.partition("-")
            if kind != "cgroup":
                hook = hook.removesuffix(SPARE).removesuffix(_FIRST)
                self._hooks.setdefault(hook, []).append(fd)
        self._skips = self._count()
        self._used: dict[str, int] = {}

    def suspects(self, runs: Sequence[Cgroup]) -> list[Cgroup]:
        """Those that have worked since the last look, if all of a hook's programs were skipped."""
        before, self._skips = self._skips, self._count()
        used, self._used = self._used, {run.path: run.cpu_microseconds() for run in runs}
        if not any(all(map(operator.ne, *both)) for both in zip(before, self._skips, strict=True)):
            return []
        return [run for run in runs if used.get(run.path, 0) != self._used[run.path]]

    def _count(self) -> list[list[int]]:
        return [list(map(libbpf.recursion_misses, fds)) for fds in self._hooks.values()]
