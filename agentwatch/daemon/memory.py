"""Gives back what ended runs have left on the heap."""

import ctypes
import gc

_libc = ctypes.CDLL(None)
_trim = getattr(_libc, "malloc_trim", None)  # glibc's
_ARENA_MAX = -8
_OBJECTS_A_COLLECTION = 30_000  # more than a batch of events has, which is then never searched


def share_one_heap() -> None:
    """Before there are threads. They take turns anyway, and each heap would keep its own spare."""
    if _trim:
        _libc.mallopt(_ARENA_MAX, 1)


def settle() -> None:
    """What the daemon has loaded by now stays for good, so later collections can skip it."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_A_COLLECTION)


def give_back() -> None:
    gc.collect()  # a run and its policy's indexes are full of cycles
    if _trim:
        _trim(0)
