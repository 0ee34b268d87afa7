"""`threading` and `_thread`: a new thread works for the call and session that start it."""

import _thread
import functools
import threading
from collections.abc import Callable
from typing import Any

from agentwatch.core.party import NOBODY
from agentwatch.shim import confine, natives
from agentwatch.shim.context import active, current, named_party, retag, this_thread

_POOL_MODULES = ("concurrent.futures.thread", "multiprocessing.pool", "anyio.", "trio.")
_LOOP_NAMES = frozenset({"run_forever", "new_event_loop", "set_event_loop"})


def install() -> None:
    threading.Thread.start = _start  # type: ignore[method-assign]
    _thread.start_new_thread = _start_new_thread


@functools.wraps(confine.plain_start)
def _start(self: threading.Thread) -> None:
    call, party = active(), named_party.get()
    if call is None and party is NOBODY:
        _start_free(self)
        return
    is_shared = _serves_other_calls(self)
    confined = call and call.confines_threads and not (natives.are_replaced() or is_shared)
    own_run, run = vars(self).get("run"), self.run

    def run_for_call() -> None:
        if own_run is None:
            vars(self).pop("run", None)
        else:
            vars(self)["run"] = own_run
        named_party.set(NOBODY if is_shared else party)
        if call:
            (confine.adopt_thread if confined else retag)(call)
            current.set(call)
        run()

    vars(self)["run"] = run_for_call
    _start_free(self)


def _start_free(thread: threading.Thread) -> None:
    if natives.are_replaced():  # a greenlet, which can only run where it is started
        confine.plain_start(thread)
    else:
        confine.unconfined(lambda: confine.plain_start(thread))


def _serves_other_calls(thread: threading.Thread) -> bool:
    """A pool's worker or an event loop's thread, which one call's ruleset would cripple."""
    target = getattr(thread, "_target", None) or type(thread).run
    target = getattr(target, "func", target)
    if str(getattr(target, "__module__", "")).startswith(_POOL_MODULES):
        return True
    names = getattr(getattr(target, "__code__", None), "co_names", ())
    return not _LOOP_NAMES.isdisjoint((getattr(target, "__name__", ""), *names))


@functools.wraps(confine.plain_start_new_thread)
def _start_new_thread(function: Callable[..., object], /, *arguments: Any) -> int:
    call, confined = active(), this_thread.confined
    if call is None:
        return confine.plain_start_new_thread(function, *arguments)

    def run_for_call(*args: Any, **kwargs: Any) -> None:
        this_thread.confined = confined
        retag(call)
        current.set(call)
        function(*args, **kwargs)

    return confine.plain_start_new_thread(run_for_call, *arguments)
