"""What regopy prints, which is its only way to say some things."""

import ctypes
import os


def capture() -> None:
    """In memory, so that a full disk loses none of it."""
    os.dup2(ctypes.CDLL(None).memfd_create(b"printed", 0), 1)


def take() -> bytes:
    """All since the last time."""
    ctypes.CDLL(None).fflush(None)
    data = os.pread(1, os.fstat(1).st_size, 0)
    os.ftruncate(1, 0)
    os.lseek(1, 0, os.SEEK_SET)
    return data
