"""`multiprocessing.pool`: a thread pool's work belongs to the call that hands it over."""

import functools
from collections.abc import Callable
from typing import Any

from agentwatch.shim.patches.handoff import carried
from agentwatch.shim.patches.imports import when_imported


def install() -> None:
    when_imported("multiprocessing.pool", _patch_thread_pool)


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
