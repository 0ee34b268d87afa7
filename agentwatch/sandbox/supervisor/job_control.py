"""Signals and the terminal. The run has its own process group, yet must act as part of our job."""

import contextlib
import os
import select
import signal
import socket
import stat
import termios
import time
from signal import SIGCONT, SIGINT, SIGQUIT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH

from agentwatch.core import wire
from agentwatch.core.linux.signalfd import Delivery, SignalQueue

_TO_GROUP = (SIGINT, SIGQUIT, SIGWINCH)  # as a terminal sends them
_TO_COMMAND = (signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_WANTS_TERMINAL = (SIGTTIN, SIGTTOU)
# Some programs answer Ctrl-Z by tidying up and raising SIGSTOP. They get this long for it.
_STOP_PATIENCE = 2.0


class JobControl:
    def __init__(self) -> None:
        self.signals = SignalQueue((*_TO_GROUP, *_TO_COMMAND, *_WANTS_TERMINAL, SIGTSTP, SIGCONT))
        self.terminal: int | None = None
        with contextlib.suppress(OSError):
            self.terminal = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK)
        # In a pipeline a neighbour such as a pager may need the terminal, so the run has to ask.
        self._eager = os.isatty(0) and not any(map(_is_pipe, (1, 2)))
        self.lent = self._eager and self._in_foreground()
        self._modes = termios.tcgetattr(0) if self.lent else None
        self._asked_to_stop = self._ctrl_z = self._stopped = -_STOP_PATIENCE

    def follow(self, channel: socket.socket, init_pid: int, alarms: list[int]) -> int | None:
        """Relay between our job and init until the command ends, and give its exit code.

        None as soon as one of the `alarms` can be read.
        """
        self._channel, self._init_pid = channel, init_pid
        while True:
            ready = select.select([channel.fileno(), self.signals.fileno(), *alarms], [], [])[0]
            if any(alarm in ready for alarm in alarms):
                return None
            for delivery in self.signals.take():
                self._on_signal(delivery)
            if channel.fileno() not in ready:
                continue
            report = wire.receive(channel)
            if "exited" in report:
                return int(report["exited"])
            if "terminal" in report:
                self._on_terminal(report["terminal"])
            else:
                self._on_stop(report["stopped"])

    def close(self, signalled: bool) -> None:
        if signalled and self.lent and self._modes and self.terminal is not None:
            # A shell mends the terminal after a killed job, but takes our exit for a normal one.
            with contextlib.suppress(termios.error):
                termios.tcsetattr(self.terminal, termios.TCSANOW, self._modes)
        self._reclaim()
        self.signals.close()

    def _on_signal(self, delivery: Delivery) -> None:
        """A signal for the supervisor, which the outside world takes for the command."""
        number = delivery.signal
        if delivery.sender == os.getpid():
            return
        if number == SIGCONT:
            self._resume()
        elif number in _WANTS_TERMINAL and self.lent:  # a neighbour needs it back
            self._eager = False
            self._reclaim()
            os.killpg(0, SIGCONT)
        elif number in (SIGTSTP, *_WANTS_TERMINAL):
            self._asked_to_stop = time.monotonic()
            wire.send(self._channel, {"signal": SIGTSTP, "group": True})
        else:
            wire.send(self._channel, {"signal": number, "group": number in _TO_GROUP})

    def _on_terminal(self, number: int) -> None:
        """The kernel signalled the run's group. Without us, that would have been our whole job."""
        if number in _WANTS_TERMINAL:
            self._on_stop(number)
        elif not self.lent:
            return
        elif number == SIGTSTP:
            self._ctrl_z = time.monotonic()
            if self._ctrl_z - self._stopped < _STOP_PATIENCE:  # its answer was reported first
                self._suspend(SIGTSTP, whole_job=True)
        else:
            os.killpg(0, number)

    def _on_stop(self, number: int) -> None:
        now = time.monotonic()
        typed = now - self._ctrl_z < _STOP_PATIENCE
        asked = now - self._asked_to_stop < _STOP_PATIENCE
        if number in _WANTS_TERMINAL and self.terminal is not None:
            if self.lent or self._in_foreground():
                self._resume(wanted=True)
            else:
                self._suspend(number, whole_job=False)
        # A bare SIGSTOP may be the kernel's last resort on a full ring, which the spooler undoes.
        elif typed or asked or (number != SIGSTOP and self.terminal is not None):
            self._suspend(SIGTSTP, whole_job=typed)
        else:
            self._stopped = now

    def _suspend(self, number: int, whole_job: bool) -> None:
        self._reclaim()
        self._asked_to_stop = self._ctrl_z = self._stopped = -_STOP_PATIENCE
        os.kill(0 if whole_job else os.getpid(), number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])  # stopped here until `fg` or `bg`
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
        continued = signal.sigtimedwait([SIGCONT], 0) is not None
        if not continued and number in _WANTS_TERMINAL:
            # Our group is orphaned and cannot stop. Orphan the run's too: its reads then fail.
            with contextlib.suppress(OSError):  # a group's leader may not leave the session
                os.setpgid(self._init_pid, os.getpgrp())
            wire.send(self._channel, {"orphan": True})
        self._resume()

    def _resume(self, wanted: bool = False) -> None:
        foreground = (wanted or self._eager) and self._in_foreground()
        self.lent |= foreground
        wire.send(self._channel, {"resume": True, "foreground": foreground})

    def _reclaim(self) -> None:
        if self.lent and self.terminal is not None:
            with contextlib.suppress(OSError):  # it may have hung up
                os.tcsetpgrp(self.terminal, os.getpgrp())
        self.lent = False

    def _in_foreground(self) -> bool:
        try:
            return self.terminal is not None and os.tcgetpgrp(self.terminal) == os.getpgrp()
        except OSError:
            return False


def _is_pipe(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
