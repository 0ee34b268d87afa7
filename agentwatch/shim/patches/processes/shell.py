"""system(3) by way of `os.posix_spawn`, which gives the shell a call's ruleset and variables."""

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Iterator

from agentwatch.shim import natives

_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_SIGACTION_BYTES = 256  # more than any C library's struct, which begins with the handler

_libc = ctypes.CDLL(None)
_lock = natives.thread.allocate_lock()
_waiting = 0
_earlier: dict[signal.Signals, "ctypes.Array[ctypes.c_char]"] = {}


def system(command: str | bytes) -> int:
    sys.audit("os.system", os.fsencode(command))
    with _keyboard_ignored() as restored:
        try:
            pid = os.posix_spawn("/bin/sh", ["sh", "-c", command], os.environ, setsigdef=restored)
        except OSError:
            return 127 << 8  # what system(3) gives when it cannot run the shell
        try:
            return os.waitpid(pid, 0)[1]
        except ChildProcessError:  # the program ignores SIGCHLD
            return -1


@contextlib.contextmanager
def _keyboard_ignored() -> Iterator[list[int]]:
    """Ctrl-C ends only the command. Gives the signals that were not ignored before.

    `signal.signal` would work only on the main thread.
    """
    global _waiting
    with _lock:
        if not _waiting:
            ignore = ctypes.create_string_buffer(_SIGACTION_BYTES)
            _handler_of(ignore).value = signal.SIG_IGN
            for number in _FROM_THE_KEYBOARD:
                _earlier[number] = ctypes.create_string_buffer(_SIGACTION_BYTES)
                _libc.sigaction(number, ignore, _earlier[number])
        _waiting += 1
    try:
        yield [n for n, action in _earlier.items() if _handler_of(action).value != signal.SIG_IGN]
    finally:
        with _lock:
            _waiting -= 1
            if not _waiting:
                for number, action in _earlier.items():
                    _libc.sigaction(number, action, None)


def _handler_of(action: "ctypes.Array[ctypes.c_char]") -> ctypes.c_size_t:
    return ctypes.c_size_t.from_buffer(action)
