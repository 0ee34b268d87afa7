"""Keeps the Landlock rules that a program gives itself in force over what the warden does for it.

The warden is bound by no ruleset, so without this a program's own sandbox would stop no write.
"""

import errno
import os
from collections.abc import Callable
from typing import TypeVar

from agentwatch.core import landlock
from agentwatch.core.threads import on_new_thread
from agentwatch.kernel.questions import ASK_DOMAIN, DOMAIN_SHIFT, MAX_DOMAINS, NO_FD, KernelJudge
from agentwatch.sandbox.warden.holds.task import HeldTask, failure, signed

T = TypeVar("T")
_ALL_THREADS = 8  # LANDLOCK_RESTRICT_SELF_TSYNC


class Domains:
    """A domain is a number for a stack of rulesets. The kernel hands it down from task to task."""

    def __init__(self, judge: KernelJudge, cgroup: str) -> None:
        self._judge, self._cgroup = judge, cgroup
        self._rulesets: dict[int, list[int]] = {0: []}

    def restrict(self, task: HeldTask, ruleset: int, flags: int) -> None:
        """At a task's landlock_restrict_self. With no ruleset that only changes what is logged."""
        if signed(ruleset) != NO_FD:
            domain = self._add(self._of(task.tid), task.borrow(ruleset))
            for tid in task.threads() if flags & _ALL_THREADS else [task.tid]:
                self._judge.ask(ASK_DOMAIN, tid, number=domain)

    def _of(self, tid: int) -> int:
        return self._judge.ask(ASK_DOMAIN, tid) >> DOMAIN_SHIFT

    def _in_use(self) -> set[int]:
        with open(f"{self._cgroup}/cgroup.threads", "rb") as threads:
            return {self._of(int(tid)) for tid in threads}

    def _add(self, outer: int, ruleset: int) -> int:
        _confined([*self._rulesets[outer], ruleset], lambda: None)  # fails as the task's call will
        if len(self._rulesets) == MAX_DOMAINS:
            for unused in self._rulesets.keys() - self._in_use() - {0, outer}:
                for fd in self._rulesets.pop(unused):
                    os.close(fd)
        free = next((no for no in range(MAX_DOMAINS) if no not in self._rulesets), None)
        if free is None:
            raise failure(errno.E2BIG)
        self._rulesets[free] = [os.dup(fd) for fd in (*self._rulesets[outer], ruleset)]
        return free

    def run(self, domain: int, function: Callable[[], T]) -> T:
        if domain not in self._rulesets:
            raise failure(errno.EACCES)
        return _confined(self._rulesets[domain], function) if domain else function()


def _confined(rulesets: list[int], function: Callable[[], T]) -> T:
    def restricted() -> T:
        for fd in rulesets:
            landlock.restrict(fd)
        return function()

    return on_new_thread(restricted)
