"""Waits that a cancellation or a server's end cuts short."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

GRACE = 2.0  # seconds for a server to wind down what was cancelled, or to exit


async def unless(event: asyncio.Event, work: Awaitable[T], grace: float = 0) -> T | None:
    """What the work gives. It is given up, for None, `grace` seconds after the event."""
    working = asyncio.ensure_future(work)
    waits: list[asyncio.Future[Any]] = [working, asyncio.ensure_future(event.wait())]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        if grace and not working.done():
            await asyncio.wait([working], timeout=grace)
        return working.result() if working.done() else None
    finally:
        for each in waits:
            each.cancel()


async def within(seconds: float, event: asyncio.Event) -> bool:
    """Whether the event has come by then."""
    await unless(event, asyncio.sleep(seconds))
    return event.is_set()


class Jobs:
    """Work that goes on in the background. The loop itself keeps no hold on a task."""

    def __init__(self, on_fault: Callable[[], None] = lambda: None) -> None:
        self._on_fault = on_fault
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        job = asyncio.ensure_future(work)
        self._running.add(job)
        job.add_done_callback(self._forget)
        return job

    def _forget(self, job: asyncio.Task[None]) -> None:
        self._running.discard(job)
        if not job.cancelled() and job.exception():
            self._on_fault()
            job.result()  # the loop prints it

    async def finish(self, seconds: float) -> None:
        """What is not done by then is cancelled."""
        if self._running:
            await asyncio.wait(self._running, timeout=seconds)
        for job in self._running:
            job.cancel()
