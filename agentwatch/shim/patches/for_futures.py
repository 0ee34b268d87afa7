"""`concurrent.futures`: work and callbacks belong to the call that hands them over."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from agentwatch.core.party import NOBODY
from agentwatch.shim.context import active, named_party, run_as, run_for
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
    initialize, submit, start_worker = (
        executor.__init__,
        executor.submit,
        executor._adjust_thread_count,
    )
    hand_over, run = module._WorkItem.__init__, module._WorkItem.run

    @functools.wraps(initialize)
    def note_maker(self: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        if (call := active()) is not None:
            self._agentwatch_maker = weakref.ref(call)

    @functools.wraps(start_worker)
    def start_for_maker(self: Any) -> None:
        """The initializer is the maker's code. Once that call has ended, its user has to answer."""
        known = getattr(self, "_agentwatch_maker", None)
        maker = known() if known else None
        if known and (maker is None or maker.ended):
            maker = active()
        run_as(maker, start_worker, self)

    # The item is tagged and not its function, which an InterpreterPoolExecutor would pickle.
    @functools.wraps(hand_over)
    def note_call(self: Any, *args: Any, **kwargs: Any) -> None:
        hand_over(self, *args, **kwargs)
        self._agentwatch_call, self._agentwatch_party = active(), named_party.get()

    @functools.wraps(run)
    def run_for_call(self: Any, *args: Any) -> None:
        party = vars(self).pop("_agentwatch_party", NOBODY)
        run_for(party, run_as, vars(self).pop("_agentwatch_call", None), run, self, *args)

    @functools.wraps(submit)
    def submit_for_call(self: Any, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call = active()
        if call is not None and call.confines_threads and not _keeps_state(self):
            fn = carried(fn, movable=True)
        return submit(self, fn, *args, **kwargs)

    executor.__init__, executor.submit = note_maker, submit_for_call
    executor._adjust_thread_count = start_for_maker
    module._WorkItem.__init__, module._WorkItem.run = note_call, run_for_call


def _keeps_state(executor: Any) -> bool:
    """A single worker, an initializer or an interpreter is how programs keep state on a thread."""
    if executor._max_workers == 1:
        return True
    if hasattr(executor, "_create_worker_context"):  # from Python 3.14
        return getattr(executor._create_worker_context(), "initializer", True) is not None
    return getattr(executor, "_initializer", None) is not None
