"""An undo touches the user's files on a thread that has that user's ids, and no capability."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from agentwatch.core.linux import syscalls
from agentwatch.core.linux.credentials import (
    Credentials,
    keep_capabilities,
    set_capabilities,
    set_groups,
)

T = TypeVar("T")

# What the thread can take up for a moment.
LOOK = 1 << 2  # DAC_READ_SEARCH: to read what is kept or must be, also in a closed folder
SHELVE = 1 << 1  # DAC_OVERRIDE: to write on the undo's shelf, or to the user's own closed file
GIVE_BACK = 1 << 0 | 1 << 3 | 1 << 4  # CHOWN, FOWNER, FSETID: to give a file to its owner
_RESERVE = LOOK | SHELVE | GIVE_BACK


class _Thread(threading.local):
    interrupted: threading.Event | None = None  # None on any thread but the user's


_thread = _Thread()


def as_user(who: Credentials, work: Callable[[], T]) -> T:
    interrupted = threading.Event()

    def run() -> T:
        _thread.interrupted = interrupted
        syscalls.unshare(syscalls.CLONE_FS)
        os.umask(0)
        keep_capabilities()
        set_groups(who.groups)
        syscalls.syscall("setresgid", who.gid, who.gid, who.gid)
        syscalls.syscall("setresuid", who.uid, who.uid, who.uid)
        set_capabilities(0, _RESERVE)
        return work()

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(run).result()
        finally:
            interrupted.set()


def stop_if_interrupted() -> None:
    """Ctrl-C reaches only the main thread."""
    if _thread.interrupted and _thread.interrupted.is_set():
        raise KeyboardInterrupt


@contextlib.contextmanager
def holding(capabilities: int) -> Iterator[None]:
    """Not to be nested."""
    if _thread.interrupted is None:
        yield
        return
    set_capabilities(capabilities, _RESERVE)
    try:
        yield
    finally:
        set_capabilities(0, _RESERVE)


def looking(function: Callable[..., T], /, *args: Any, **options: Any) -> T:
    """Calls a function that changes nothing, and once more with LOOK if it is refused."""
    try:
        return function(*args, **options)
    except PermissionError:
        with holding(LOOK):
            return function(*args, **options)
