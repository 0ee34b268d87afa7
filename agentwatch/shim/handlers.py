"""A signal handler works for the call that installs it, not for the call that it interrupts.

Any Python program with a handler loads this module, so it does not load the rest of the shim.
"""

import _signal  # type: ignore[import-not-found]
import collections
import functools
import sys
from collections.abc import Callable
from typing import Any

# A tool often puts back the handler that it found, which is then not its own.
_displaced: collections.deque["_Handler"] = collections.deque(maxlen=32)


class _Handler:
    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        context = _context()
        self.call = context.active() if context else None

    def __call__(self, *args: object) -> object:
        if context := _context():
            return context.interrupt_as(self.call, self.function, *args)
        return self.function(*args)


def install(plain: Callable[[int, object], object], number: int, handler: object) -> object:
    """`plain` is `_signal.signal`."""
    _patch_getsignal()
    if callable(handler) and handler is not _signal.default_int_handler:
        handler = _found_earlier(handler) or _Handler(handler)
    earlier = plain(number, handler)
    if isinstance(earlier, _Handler) and earlier not in _displaced:
        _displaced.append(earlier)
    return _shown(earlier)


def _found_earlier(function: object) -> _Handler | None:
    for each in reversed(list(_displaced)):
        if each.function is function and not (each.call and each.call.ended):
            _displaced.remove(each)
            return each
    return None


def _shown(handler: object) -> object:
    return handler.function if isinstance(handler, _Handler) else handler


@functools.cache
def _patch_getsignal() -> None:
    plain = _signal.getsignal
    _signal.getsignal = functools.wraps(plain)(lambda number: _shown(plain(number)))


def _context() -> Any:
    """None until the shim is loaded, as no call can be open before."""
    module = sys.modules.get("agentwatch.shim.context")
    return module if hasattr(module, "interrupt_as") else None
