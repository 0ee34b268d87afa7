"""The spooler's process, and the supervisor's side of it.

It is not part of the warden, as some runs have none, and as it must never wait for a hold's turn.
"""

import contextlib
import os
import select
import signal
import threading
from collections.abc import Callable
from typing import NoReturn

from agentwatch.core import wire
from agentwatch.core.layout import Layout
from agentwatch.core.linux import syscalls
from agentwatch.sandbox.plan import release_stdio

_FIRST_IN_LINE = -20
_LAST_WORDS_BYTES = 4096


class SpoolerLink:
    def __init__(self, layout: Layout, run: wire.Message, say: Callable[[str], None]) -> None:
        self._last_words, its_end = os.pipe()
        supervisor = os.getpid()
        self._pid = os.fork()
        if self._pid == 0:
            _or_fail(its_end, lambda: _serve(layout, run, say, its_end, supervisor))
        os.close(its_end)

    def fileno(self) -> int:
        """Readable only once the spooler has failed."""
        return self._last_words

    def dismiss(self) -> str | None:
        """If it had gone before, this gives the reason."""
        why = None
        if select.select([self._last_words], [], [], 0)[0]:
            why = os.fsdecode(os.read(self._last_words, _LAST_WORDS_BYTES)) or "it was killed"
        os.kill(self._pid, signal.SIGKILL)
        return why

    def reap(self) -> None:
        os.close(self._last_words)
        os.waitpid(self._pid, 0)


def serve_attached(layout: Layout, run: wire.Message) -> NoReturn:
    """An attached run has no supervisor. The daemon starts this, and again if it has gone."""
    _or_fail(2, lambda: _spool(layout, run, lambda text: None, 2))


def _serve(
    layout: Layout, run: wire.Message, say: Callable[[str], None], report: int, supervisor: int
) -> None:
    os.setpgid(0, 0)  # Ctrl-Z is for the run
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    syscalls.prctl(syscalls.PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != supervisor:
        return
    release_stdio(0, 1)
    os.closerange(3, report)
    syscalls.syscall("close_range", report + 1, 0xFFFFFFFF, 0)
    _spool(layout, run, say, report)


def _spool(layout: Layout, run: wire.Message, say: Callable[[str], None], report: int) -> None:
    syscalls.prctl(syscalls.PR_SET_NAME, b"aw-spooler")
    os.chdir("/")
    from agentwatch.sandbox.supervisor.spooler import Spooler

    def say_meanwhile(text: str) -> None:
        """Nobody may be reading stderr."""
        threading.Thread(target=say, args=(text,), daemon=True).start()

    spooler = Spooler(layout, run, say_meanwhile)
    with contextlib.suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, _FIRST_IN_LINE)
    for work in (spooler.brake, spooler.guard):
        threading.Thread(target=_or_fail, args=(report, work), daemon=True).start()
    spooler.copy()


def _or_fail(report: int, work: Callable[[], object]) -> NoReturn:
    try:
        work()
    except BaseException as error:
        os.write(report, os.fsencode(f"{type(error).__name__}: {error}"))
    finally:
        os._exit(1)
