"""`trio`: each step of a task runs under its own call's tag, and so does work on its threads."""

import contextlib
import functools
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from agentwatch.shim import context
from agentwatch.shim.context import current, tag
from agentwatch.shim.patches.handoff import carried
from agentwatch.shim.patches.imports import when_imported

T = TypeVar("T")

_trio: Any = None


class _Instrument:
    def before_task_step(self, task: Any) -> None:
        tag(task.context.get(current))

    def after_task_step(self, task: Any) -> None:
        tag(current.get())


_INSTRUMENT = _Instrument()


def install() -> None:
    when_imported("trio", _patch_trio)


def is_running() -> bool:
    if _trio is not None:
        with contextlib.suppress(RuntimeError):
            return _trio.lowlevel.current_task() is not None
    return False


def run_anew(coroutine: Coroutine[Any, Any, T]) -> T:
    result: T = _trio.run(lambda: coroutine)
    return result


async def in_thread(function: Callable[[], T]) -> T:
    alone = _trio.CapacityLimiter(1)
    result: T = await _trio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=alone)
    return result


def _patch_trio(module: Any) -> None:
    global _trio
    threads = sys.modules.get("trio._core._thread_cache")
    if threads is None:  # a program's own module of that name
        return
    start = threads.ThreadCache.start_thread_soon

    @functools.wraps(start)
    def start_for_call(self: Any, fn: Callable[[], object], *args: Any, **kwargs: Any) -> None:
        start(self, carried(fn, movable=False), *args, **kwargs)

    threads.ThreadCache.start_thread_soon = start_for_call
    _trio = module
    context.thread_preparers.append(_follow_this_loop)


def _follow_this_loop() -> None:
    if is_running():
        _trio.lowlevel.add_instrument(_INSTRUMENT)  # which does nothing the second time
