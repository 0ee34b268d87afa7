"""For what cannot be undone on a thread, such as entering a namespace or a Landlock domain."""

import errno
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def on_new_thread(function: Callable[[], T], seconds: float | None = None) -> T:
    """Gives the function's result, or raises its error, once its thread has ended.

    A one-off `ThreadPoolExecutor` does the same, but is slow to import at the start of each run.
    After `seconds` the thread is left to itself, and this raises TimeoutError.
    """
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True if seconds else None)
    thread.start()
    thread.join(seconds)
    if thread.is_alive():
        raise TimeoutError(errno.ETIMEDOUT, f"there was no answer in {seconds:.0f} s")
    if errors:
        raise errors.pop()
    return results[0]
