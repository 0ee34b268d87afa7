"""`anyio.to_thread`: work belongs to the call that hands it over."""

import functools
from collections.abc import Callable
from typing import Any

from agentwatch.shim.patches.handoff import carried
from agentwatch.shim.patches.imports import when_imported


def install() -> None:
    when_imported("anyio.to_thread", _patch_anyio)


def _patch_anyio(module: Any) -> None:
    run_sync = module.run_sync

    @functools.wraps(run_sync)
    async def run_for_call(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # Not movable: `anyio.from_thread` works only on anyio's own threads.
        return await run_sync(carried(func, movable=False), *args, **kwargs)

    module.run_sync = run_for_call
