"""`ProcessPoolExecutor` and `multiprocessing.Pool`: work belongs to the call that hands it over.

The workers of a pool that is made outside calls are born outside them, whoever causes their start,
and take each item's tag. Those of a pool that is made in a call are sealed to it, and can take no
other. So what others hand to such a pool goes to its twin, which is made outside calls.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

from agentwatch.shim.context import OpenCall, active
from agentwatch.shim.patches.handoff import outside_calls
from agentwatch.shim.patches.processes.items import ChargedInitializer, PoolItem

_ORIGIN = "_agentwatch_origin"  # an attribute of a pool that was made in a call


class _Origin:
    def __init__(self, maker: OpenCall, kind: Any, arguments: dict[str, Any]) -> None:
        self.maker = maker
        self.twin: Any = None
        given = arguments.get("initializer")
        self._initializer = None if given is None else ChargedInitializer(given)
        self._make_again = functools.partial(kind, **arguments | {"initializer": self._initializer})
        self._lock = threading.Lock()

    def shared(self, user: OpenCall | None) -> Any:
        with self._lock:
            if self._initializer:
                self._initializer.charge_to(user)
            if self.twin is None:
                self.twin = outside_calls(self._make_again)
            return self.twin


def patch_executor(module: Any) -> None:
    kind = module.ProcessPoolExecutor
    _note_origin(kind)
    submit = kind.submit

    @functools.wraps(submit)
    def submit_for_call(self: Any, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        is_open = not (self._shutdown_thread or self._broken)
        pool, call = _route(self) if is_open else (self, None)
        if pool is self and call is None:
            return submit(self, fn, *args, **kwargs)
        work = PoolItem(call, fn) if call else fn
        return outside_calls(lambda: submit(pool, work, *args, **kwargs))  # it starts workers

    kind.submit = submit_for_call
    for name in ("shutdown", "terminate_workers", "kill_workers"):
        if hasattr(kind, name):
            _pass_on_to_twin(kind, name)


def patch_pool(module: Any) -> None:
    kind = module.Pool
    _note_origin(kind, unless=module.ThreadPool)

    def patch(name: str) -> None:
        method = getattr(kind, name)

        @functools.wraps(method)
        def for_call(self: Any, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if isinstance(self, module.ThreadPool) or self._state != module.RUN:
                return method(self, func, *args, **kwargs)
            pool, call = _route(self)
            return method(pool, PoolItem(call, func) if call else func, *args, **kwargs)

        setattr(kind, name, for_call)

    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        patch(name)
    for name in ("close", "terminate", "join"):
        _pass_on_to_twin(kind, name)


def _route(pool: Any) -> tuple[Any, OpenCall | None]:
    """The pool that is to do the work, and the call that the work must take along."""
    call, origin = active(), getattr(pool, _ORIGIN, None)
    if origin is None:
        return pool, call
    return (pool, None) if origin.maker is call else (origin.shared(call), call)


def _note_origin(kind: Any, unless: type | tuple[()] = ()) -> None:
    initialize = kind.__init__

    @functools.wraps(initialize)
    def note(self: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        if (call := active()) and not isinstance(self, unless):
            import inspect

            names = list(inspect.signature(initialize).parameters)[1:]
            arguments = dict(zip(names, args, strict=False)) | kwargs
            setattr(self, _ORIGIN, _Origin(call, kind, arguments))

    kind.__init__ = note


def _pass_on_to_twin(kind: Any, name: str) -> None:
    method = getattr(kind, name)

    @functools.wraps(method)
    def for_both(self: Any, *args: Any, **kwargs: Any) -> Any:
        origin = getattr(self, _ORIGIN, None)
        if origin is not None and origin.twin is not None:
            method(origin.twin, *args, **kwargs)
        return method(self, *args, **kwargs)

    setattr(kind, name, for_both)
