"""Files that the library has made for the run, and that the keeper has not yet taken over."""

import ctypes
import struct
from collections.abc import Iterator
from typing import NamedTuple

from agentwatch.sandbox.warden.native.shared import library, shared
from agentwatch.undo.keeping.shelves import EMPTY
from agentwatch.undo.steps import FileState

FRESH = struct.Struct("<qIIIIQQQq36xiII8x")
CLOSED = struct.Struct(f"<{FRESH.size}sQq")


class FreshFile(NamedTuple):
    state: FileState  # as it was made
    pin: int  # the taker's to close
    call: int
    appends: bool
    since: int


def take(device: int, inode: int) -> list[FreshFile]:
    if not library or not shared.fresh:
        return []
    out = ctypes.create_string_buffer(FRESH.size)
    found = library.take_fresh(ctypes.c_uint64(device), ctypes.c_uint64(inode), out)
    return _unpack(out.raw) if found else []


def take_all() -> list[FreshFile]:
    if not library or not shared.fresh:
        return []
    out = ctypes.create_string_buffer(shared.fresh * FRESH.size)
    library.take_all_fresh(out)
    return _unpack(out.raw)


def take_closed() -> Iterator[tuple[FreshFile, tuple[int, int]]]:
    """Those that nothing has open for writing, each with its size and mtime at this call."""
    assert library
    out = ctypes.create_string_buffer(shared.fresh * CLOSED.size)
    taken = memoryview(out)[: library.take_closed_fresh(out) * CLOSED.size]
    return ((_unpack(file)[0], (size, mtime)) for file, size, mtime in CLOSED.iter_unpack(taken))


def _unpack(data: bytes) -> list[FreshFile]:
    return [
        FreshFile(FileState._make((*status, EMPTY, 0)), pin, call, bool(appends), since)
        for since, *status, pin, call, appends in FRESH.iter_unpack(data)
    ]
