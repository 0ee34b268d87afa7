"""Put the shim at every place where Python hands work to another thread, task or process."""

import functools
from typing import Any

from agentwatch.shim.patches import (
    for_anyio,
    for_asyncio,
    for_futures,
    for_gevent,
    for_greenlet,
    for_multiprocessing,
    for_threading,
    for_trio,
)
from agentwatch.shim.patches.imports import when_imported
from agentwatch.shim.patches.processes import (
    for_loky,
    for_os,
    for_pools,
    for_servers,
    for_subprocess,
)


@functools.cache
def install() -> None:
    for_threading.install()
    for_futures.install()
    for_anyio.install()
    for_subprocess.install()
    for_os.install()
    for_asyncio.install()
    for_trio.install()
    for_greenlet.install()
    for_gevent.install()
    for_loky.install()
    when_imported("uvloop", _patch_uvloop)
    when_imported("multiprocessing.util", for_servers.patch_helpers)
    when_imported("multiprocessing.forkserver", for_servers.patch_fork_server)
    when_imported("multiprocessing.pool", for_pools.patch_pool)
    for_multiprocessing.install()  # after that, as a ThreadPool takes its methods from Pool
    when_imported("concurrent.futures.process", for_pools.patch_executor)


def _patch_uvloop(module: Any) -> None:
    from agentwatch.shim.patches import for_uvloop

    for_uvloop.patch(module)
