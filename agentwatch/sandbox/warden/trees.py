"""What lies beneath a folder that is about to move, or has just moved."""

import contextlib
import os
import stat
from collections.abc import Iterator

from agentwatch.sandbox.warden.stand_in import with_reserve


def listing(parent: int, path: bytes) -> list[tuple[bytes, bool]]:
    """Each name, and whether it is a folder. The task cannot hide any by closing the folder."""
    fd = with_reserve(os.open, path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        with os.scandir(fd) as entries:
            return [(os.fsencode(e.name), e.is_dir(follow_symlinks=False)) for e in entries]
    finally:
        os.close(fd)


def walk(top: int, *, inside_first: bool = False) -> Iterator[tuple[int, bytes]]:
    """Pins the object and each one beneath it in turn. Gives also the rest of its path."""
    found, folders = [b""], [b""] if stat.S_ISDIR(os.fstat(top).st_mode) else []
    while folders:
        folder = folders.pop()
        with contextlib.suppress(FileNotFoundError):
            for name, is_folder in listing(top, b"." + folder):
                found.append(b"%s/%s" % (folder, name))
                folders += found[-1:] if is_folder else ()
    for rest in reversed(found) if inside_first else found:
        if not rest:
            yield top, rest
            continue
        try:
            fd = with_reserve(os.open, b"." + rest, os.O_PATH | os.O_NOFOLLOW, dir_fd=top)
        except FileNotFoundError:
            continue
        try:
            yield fd, rest
        finally:
            os.close(fd)
