"""Keeps a thread that stands in someone else's root from importing what it finds there.

Python would look for a module by its path, and run a container's file as root in the daemon.
"""

import importlib
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

from agentwatch.core.threads import on_new_thread

T = TypeVar("T")


class _Wanted(BaseException):
    """No ImportError, which some callers take for an answer and remember."""


class _Barrier(threading.local):
    is_up = False
    absent: frozenset[str] = frozenset()  # from our own files too

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if self.is_up:
            raise ModuleNotFoundError(name, name=name) if name in self.absent else _Wanted(name)


_barrier = _Barrier()


def call(job: Callable[[], T], seconds: float) -> T:
    """Does the job on a thread of its own. If it needs a module, that is imported here and the job
    begins again. Raises TimeoutError."""
    if _barrier not in sys.meta_path:
        sys.meta_path.insert(0, _barrier)
    tried: set[str] = set()

    def guarded() -> T:
        _barrier.is_up, _barrier.absent = True, frozenset(tried)
        return job()

    while True:
        try:
            return on_new_thread(guarded, seconds)
        except _Wanted as wanted:
            tried.add(name := wanted.args[0])
            try:
                importlib.import_module(name)
            except ImportError:
                continue
