"""`concurrent.futures`: work and callbacks belong to the call that hands them over."""

import functools
from collections.abc import Callable
from typing import Any

from agentwatch.shim.patches.handoff import carried
from agentwatch.shim.patches.imports import when_imported


def install() -> None:
    when_imported("concurrent.futures._base", _patch_futures)
    when_imported("concurrent.futures.thread", _patch_executor)


def _patch_futures(module: Any) -> None:
    add_done_callback = module.Future.add_done_callback

    @functools.wraps(add_done_callback)
    def add_for_call(self: Any, fn: Callable[..., Any]) -> None:
        add_done_callback(self, carried(fn, movable=False))

    module.Future.add_done_callback = add_for_call


def _patch_executor(module: Any) -> None:
    executor = module.ThreadPoolExecutor
    submit = executor.submit

    @functools.wraps(submit)
    def submit_for_call(self: Any, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # A single worker or an initializer is how programs keep state on one thread.
        movable = self._max_workers > 1 and getattr(self, "_initializer", None) is None
        return submit(self, carried(fn, movable=movable), *args, **kwargs)

    executor.submit = submit_for_call
