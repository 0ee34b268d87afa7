"""`asyncio`: each step of a task, and each callback, runs under its own call's tag.

A step of a confined call is moved to that call's own thread while the loop's thread waits, so the
loop still does one thing at a time.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from agentwatch.shim import confine
from agentwatch.shim.context import (
    OpenCall,
    active,
    current,
    prepare_thread,
    retag,
    tag,
    this_thread,
)
from agentwatch.shim.patches.imports import when_imported

T = TypeVar("T")

followed: list[type] = []  # the kinds of loop whose steps are tagged


def install() -> None:
    when_imported("asyncio.base_events", _patch_asyncio)


def is_running() -> bool:
    """Whether this code is on a loop of a followed kind."""
    asyncio = sys.modules.get("asyncio")
    return asyncio is not None and isinstance(asyncio._get_running_loop(), tuple(followed))


def step(call: OpenCall | None, loop: Any, run: Callable[..., object], /, *args: Any) -> None:
    """Run one callback of a loop. The caller restores the tag."""
    if (
        call is not None
        and call.confines_threads
        and not call.ended
        and this_thread.confined is not call
        and not loop.get_debug()  # which insists on the loop's own thread
    ):
        hooks = sys.get_asyncgen_hooks()
        confine.run_in_lane(call, functools.partial(_step_in_lane, call, loop, hooks, run, args))
    else:
        tag(call)
        run(*args)


def _step_in_lane(
    call: OpenCall, loop: Any, hooks: Any, run: Callable[..., object], args: Any
) -> None:
    sys.modules["asyncio"]._set_running_loop(loop)
    sys.set_asyncgen_hooks(*hooks)
    tag(call)
    run(*args)


def run_anew(coroutine: Coroutine[Any, Any, T]) -> T:
    import asyncio

    return asyncio.run(coroutine)


async def in_thread(function: Callable[[], T]) -> T:
    loop = sys.modules["asyncio"].get_running_loop()
    finished = loop.create_future()
    job, call = confine.Job(function), active()

    def work() -> None:
        retag(call)
        job.run()
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lambda: finished.done() or finished.set_result(None))

    confine.start_free("wait", work)
    await finished
    return job.wait(lambda: None)


def _patch_asyncio(base_events: Any) -> None:
    handle, loop = base_events.events.Handle, base_events.BaseEventLoop
    run = handle._run

    @functools.wraps(run)
    def run_for_call(self: Any) -> None:
        try:
            step(self._context.get(current), self._loop, run, self)
        finally:
            tag(current.get())

    handle._run = run_for_call
    restore_after_eager_start(loop)
    followed.append(loop)


def restore_after_eager_start(loop: Any) -> None:
    """From Python 3.12 a task's first step may run inside `create_task`, and open a call."""
    create_task = loop.create_task

    @functools.wraps(create_task)
    def create_and_restore(*args: Any, **kwargs: Any) -> Any:
        prepare_thread()  # the task may be made in a greenlet that nothing has followed yet
        before = this_thread.tagged
        try:
            return create_task(*args, **kwargs)
        finally:
            tag(before)

    loop.create_task = create_and_restore
