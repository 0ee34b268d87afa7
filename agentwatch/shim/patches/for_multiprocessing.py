"""`multiprocessing.pool`: what a pool's threads do belongs to the call that hands it over.

That is all the work of a ThreadPool, and the callbacks and lazy inputs of either kind of pool.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from agentwatch.shim.context import Inside, OpenCall, active
from agentwatch.shim.patches.handoff import carried
from agentwatch.shim.patches.imports import when_imported


def install() -> None:
    when_imported("multiprocessing.pool", _patch_thread_pool)
    when_imported("multiprocessing.pool", _patch_helpers)


def _patch_thread_pool(module: Any) -> None:
    def patch(name: str) -> None:
        method = getattr(module.ThreadPool, name)

        @functools.wraps(method)
        def for_call(self: Any, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            movable = self._processes > 1 and self._initializer is None
            return method(self, carried(func, movable=movable), *args, **kwargs)

        setattr(module.ThreadPool, name, for_call)

    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        patch(name)


def _patch_helpers(module: Any) -> None:
    await_one, await_many = module.ApplyResult.__init__, module.IMapIterator.__init__
    tasks_of = module.Pool._guarded_task_generation

    @functools.wraps(await_one)
    def with_callbacks(self: Any, pool: Any, callback: Any, error_callback: Any) -> None:
        given = (each and carried(each, movable=False) for each in (callback, error_callback))
        await_one(self, pool, *given)
        self._agentwatch_call = active()  # while work is pending, a background call keeps its grant

    @functools.wraps(await_many)
    def with_call(self: Any, *args: Any, **kwargs: Any) -> None:
        await_many(self, *args, **kwargs)
        self._agentwatch_call = active()

    @functools.wraps(tasks_of)
    def tasks_for_call(*args: Any, **kwargs: Any) -> Iterator[Any]:
        return _drawn_as(active(), tasks_of(*args, **kwargs))

    module.ApplyResult.__init__, module.IMapIterator.__init__ = with_callbacks, with_call
    module.Pool._guarded_task_generation = tasks_for_call


def _drawn_as(call: OpenCall | None, tasks: Iterator[Any]) -> Iterator[Any]:
    while True:
        with Inside(call):
            task = next(tasks, None)
        if task is None:
            return
        yield task
