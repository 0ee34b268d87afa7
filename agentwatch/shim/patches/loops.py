"""What an async call needs of whichever event loop it is on."""

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from agentwatch.shim.patches import for_asyncio, for_trio

T = TypeVar("T")


def is_followed() -> bool:
    """Whether the code that is running now can await without leaving its tag behind."""
    return for_trio.is_running() or for_asyncio.is_running()


def can_move_steps() -> bool:
    """To a call's own thread. Trio's tasks work only on the thread of their loop."""
    return not for_trio.is_running()


def runner() -> Callable[[Coroutine[Any, Any, T]], T]:
    """What runs a coroutine that was written for this kind of loop, on a new one."""
    return for_trio.run_anew if for_trio.is_running() else for_asyncio.run_anew


async def in_thread(function: Callable[[], T]) -> T:
    """Await a long wait. A pool would make the waits beyond its size queue behind the others."""
    if for_trio.is_running():
        return await for_trio.in_thread(function)
    return await for_asyncio.in_thread(function)
