"""Lists the working folder's folders before the run reads there, so that a sweep need not wait."""

import contextlib
import os
import time
from collections import deque
from typing import NoReturn

from agentwatch.sandbox.warden.ignoring import MAX_WATCHES, IgnoreMarks

_MOST_FOLDERS = MAX_WATCHES // 2
_LARGEST = 32 << 10  # bytes of a folder: a read elsewhere may wait while it is listed
_REST = 50  # times as long as a pass took, and at least a second
_NO_FOLDER_INSIDE = 2  # links, on the file systems that count them


def look_ahead(ignored: IgnoreMarks, top: bytes) -> NoReturn:
    while True:
        ignored.dropped.clear()
        started = time.monotonic()
        with contextlib.suppress(OSError):
            _one_pass(ignored, top)
        time.sleep(max(1, _REST * (time.monotonic() - started)))
        ignored.dropped.wait()


def _one_pass(ignored: IgnoreMarks, top: bytes) -> None:
    """The nearest folders first, and none on another file system."""
    device, waiting = os.stat(top).st_dev, deque([top])
    for _ in range(_MOST_FOLDERS):
        if not waiting or ignored.dropped.is_set():
            return
        path = waiting.popleft()
        with contextlib.suppress(OSError):
            about = os.lstat(path)
            if about.st_dev != device or about.st_size > _LARGEST or not ignored.make_ready(path):
                continue
            if about.st_nlink != _NO_FOLDER_INSIDE and len(waiting) < _MOST_FOLDERS:
                with os.scandir(path) as entries:
                    waiting += (each.path for each in entries if each.is_dir(follow_symlinks=False))
