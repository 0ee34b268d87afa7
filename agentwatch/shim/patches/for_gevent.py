"""`gevent`: a greenlet works for the call that spawns it, although the hub is what starts it."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from agentwatch.shim.context import active, run_as, tag
from agentwatch.shim.patches import for_greenlet
from agentwatch.shim.patches.handoff import carried
from agentwatch.shim.patches.imports import when_imported


def install() -> None:
    when_imported("gevent.hub", _patch_hub)
    when_imported("gevent.greenlet", lambda module: module.Greenlet.add_spawn_callback(_on_spawn))
    when_imported("gevent.threadpool", _patch_thread_pool)


def _patch_hub(module: Any) -> None:
    for_greenlet.schedulers.append(module.Hub)
    plain = module.spawn_raw

    @functools.wraps(plain)
    def spawn_raw(*args: Any, **kwargs: Any) -> Any:
        greenlet = plain(*args, **kwargs)
        for_greenlet.assign(greenlet, active())
        return greenlet

    for user in list(sys.modules.values()):  # `gevent`, and all that took the name from it
        if getattr(user, "__dict__", {}).get("spawn_raw") is plain:
            vars(user)["spawn_raw"] = spawn_raw


def _on_spawn(greenlet: Any) -> None:
    call = active()
    for_greenlet.assign(greenlet, call)

    def before_links(finished: Any) -> None:
        """The hub calls a greenlet's links in a row, so those between these two are the call's."""
        tag(call)
        finished.rawlink(lambda _: tag(None))

    if call is not None:
        greenlet.rawlink(before_links)


def _patch_thread_pool(module: Any) -> None:
    """It also looks up host names."""
    spawn = module.ThreadPool.spawn

    @functools.wraps(spawn)
    def spawn_for_call(self: Any, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # Outside calls, since a worker that this starts would be born with the call's tag.
        return run_as(None, spawn, self, carried(func, movable=False), *args, **kwargs)

    module.ThreadPool.spawn = spawn_for_call
