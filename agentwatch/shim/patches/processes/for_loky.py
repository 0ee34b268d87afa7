"""`loky`, the process pool of joblib and scikit-learn: work belongs to the call that submits it.

It keeps one pool for the whole program. So its workers are always born outside calls.
"""

import functools
from collections.abc import Callable
from typing import Any

from agentwatch.shim.context import active
from agentwatch.shim.patches.handoff import outside_calls
from agentwatch.shim.patches.imports import when_imported
from agentwatch.shim.patches.processes.items import ChargedInitializer, PoolItem


def install() -> None:
    for package in ("loky", "joblib.externals.loky"):
        when_imported(f"{package}.process_executor", _patch_executor)


def _patch_executor(module: Any) -> None:
    kind = module.ProcessPoolExecutor
    submit, start_workers = kind.submit, kind._adjust_process_count

    @functools.wraps(submit)
    def submit_for_call(self: Any, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call = active()
        _charge_initializer(self)
        work = PoolItem(call, fn) if call else fn
        return outside_calls(lambda: submit(self, work, *args, **kwargs))  # it starts a thread

    @functools.wraps(start_workers)
    def start_outside_calls(self: Any) -> None:
        if active():  # a call is enlarging the pool
            _charge_initializer(self)
        outside_calls(lambda: start_workers(self))

    kind.submit, kind._adjust_process_count = submit_for_call, start_outside_calls


def _charge_initializer(executor: Any) -> None:
    if executor._initializer is None:
        return
    if not isinstance(executor._initializer, ChargedInitializer):
        executor._initializer = ChargedInitializer(executor._initializer)
    executor._initializer.charge_to(active())
