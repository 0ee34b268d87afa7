"""The kernel's own threads, also where gevent or eventlet has put greenlets in their place.

A tag and a ruleset belong to a real thread, and would otherwise land on the one that all share.
"""

import _thread
import importlib.machinery
import importlib.util
import sys
import threading
import types
from _queue import SimpleQueue
from typing import Any

__all__ = ["SimpleQueue", "acquire_aside", "are_replaced", "has_hub", "thread"]

_TURN = 0.002  # seconds


def are_replaced() -> bool:
    """Whether `threading` now starts greenlets."""
    return not isinstance(threading.get_ident, types.BuiltinFunctionType)


def _unpatched() -> Any:
    module: Any = _thread
    if not isinstance(_thread.get_ident, types.BuiltinFunctionType):
        loader = importlib.machinery.BuiltinImporter
        spec = importlib.machinery.ModuleSpec("_thread", loader)  # type: ignore[arg-type]
        module = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
    return types.SimpleNamespace(**vars(module))  # a copy, as the patching may be yet to come


thread = _unpatched()


def has_hub() -> bool:
    """Whether gevent has other greenlets to run on this thread while the present one waits."""
    hubs = sys.modules.get("gevent._hub_local")
    hub = hubs.get_hub_if_exists() if hubs else None
    return hub is not None and hub is not sys.modules["greenlet"].getcurrent()


def acquire_aside(lock: Any) -> None:
    """Wait for a lock of `thread`, and let gevent go on meanwhile."""
    if not has_hub():
        lock.acquire()
        return
    taken = lock.acquire(timeout=_TURN)
    while not taken:
        sys.modules["gevent"].sleep(_TURN)
        taken = lock.acquire(blocking=False)
