"""Word that a file may have changed. All runs share one inotify instance, as root has only 128."""

import contextlib
import os
import threading
from collections.abc import Iterable

from agentwatch.core.linux import syscalls

_MODIFY, _ATTRIB, _MOVED_TO, _CREATE, _MOVE_SELF = 0x2, 0x4, 0x80, 0x100, 0x800
OF_FILE = _MODIFY | _ATTRIB | _MOVE_SELF  # a file that is replaced loses a link
OF_FOLDER = _CREATE | _MOVED_TO


class _ChangeNotices:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._fd: int | None = None
        self._watches: dict[threading.Event, set[int]] = {}

    def watch(self, alarm: threading.Event, files: Iterable[tuple[int, int]]) -> None:
        """Sets `alarm` when one of these changes, and no longer for those given earlier.

        Each is a descriptor and a mask. Notices only make things quick: the caller also polls.
        """
        with self._lock:
            before, now = self._watches.pop(alarm, set()), set()
            for fd, mask in files:
                with contextlib.suppress(OSError):
                    path = f"/proc/self/fd/{fd}"
                    now.add(syscalls.syscall("inotify_add_watch", self._instance(), path, mask))
            if now:
                self._watches[alarm] = now
            for watch in before.difference(*self._watches.values()):
                with contextlib.suppress(OSError):  # it went with its file
                    syscalls.syscall("inotify_rm_watch", self._instance(), watch)

    def _instance(self) -> int:
        if self._fd is None:
            self._fd = syscalls.syscall("inotify_init1", os.O_CLOEXEC)
            threading.Thread(
                target=self._listen, args=(self._fd,), name="notices", daemon=True
            ).start()
        return self._fd

    def _listen(self, fd: int) -> None:
        while os.read(fd, 1 << 16):
            with self._lock:
                for alarm in self._watches:
                    alarm.set()


watch = _ChangeNotices().watch
