"""Put the shim at every place where Python hands work to another thread, task or process."""

import functools
from typing import Any

from agentwatch.shim.patches import (
    for_anyio,
    for_asyncio,
    for_futures,
    for_multiprocessing,
    for_os,
    for_subprocess,
    for_threading,
)
from agentwatch.shim.patches.imports import when_imported


@functools.cache
def install() -> None:
    for_threading.install()
    for_futures.install()
    for_multiprocessing.install()
    for_anyio.install()
    for_subprocess.install()
    for_os.install()
    for_asyncio.install()
    when_imported("uvloop", _patch_uvloop)


def _patch_uvloop(module: Any) -> None:
    from agentwatch.shim.patches import for_uvloop

    for_uvloop.patch(module)
