"""The supervisor's line to the daemon, which it starts where none is up."""

import contextlib
import os
import select
import socket
import time
from typing import TYPE_CHECKING

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError, DaemonDown
from agentwatch.core.layout import Layout
from agentwatch.core.linux import pid_namespaces, syscalls
from agentwatch.sandbox.caller import own_command

if TYPE_CHECKING:
    from subprocess import Popen

_START_TIMEOUT = 300.0  # BCC compiles at start, and the machine may be emulated
_RESTART_GRACE = 2.0  # for a service manager to bring a dead daemon back
_LEAVE_TIMEOUT = 60.0
_POLL = 0.005
_RESPAWN_PAUSE = 0.2
_ATTEMPTS = 5
_LOG_LINES = 12


class Link:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._socket: socket.socket | None = None
        self._spawned: Popen[bytes] | None = None
        self._log_start = 0

    def ask(self, message: wire.Message, *, spawn: bool, patient: bool = True) -> wire.Message:
        """Ask again if the daemon goes away first: it may be leaving, or have been killed.

        `patient` gives someone else's daemon a moment to come back before ours takes its place.
        """
        grace = 0.0
        for _ in range(_ATTEMPTS):
            self._socket = self._socket or self._connect(spawn, grace)
            try:
                return wire.ask(self._socket, message)
            except ConnectionError:
                self.close()
                grace = _RESTART_GRACE if patient and not self._spawned else 0.0
        raise AgentwatchError(f"the daemon keeps dropping the connection; see {self._layout.log}")

    def bequeath(self) -> int:
        """For `inherit`, after an exec. A transient daemon would leave if the line closed."""
        assert self._socket
        self._socket.set_inheritable(True)
        return self._socket.fileno()

    def inherit(self, fd: int) -> None:
        self._socket = socket.socket(fileno=fd)
        self._socket.set_inheritable(False)

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    def await_exit(self, pid: int | None, timeout: float = _LEAVE_TIMEOUT) -> None:
        """Wait for a transient daemon to unload and leave. None means the one that we started."""
        self.close()
        pid = pid or (self._spawned.pid if self._spawned else None)
        if pid is None:
            return
        with contextlib.suppress(ProcessLookupError):
            process = syscalls.pidfd_open(pid)
            select.select([process], [], [], timeout)
            os.close(process)
        if self._spawned:
            self._spawned.poll()

    def _connect(self, spawn: bool, grace: float) -> socket.socket:
        began = time.monotonic()
        next_spawn = began + grace
        running = False
        while (now := time.monotonic()) < began + _START_TIMEOUT:
            try:
                return _in_sight(wire.connect(self._layout.operator_socket))
            except DaemonDown:
                if not spawn and now >= next_spawn:
                    raise
            except OSError as error:
                raise AgentwatchError(
                    f"cannot reach the daemon at {self._layout.operator_socket}: {error.strerror}. "
                    "Check --state-dir. Within a run, use `agentwatch call` instead of `run`"
                ) from None
            if running and self._spawned and self._spawned.poll() is not None:
                if self._spawned.returncode != 0:
                    raise AgentwatchError(self._last_words())
                # It lost the lock to a daemon that is either starting or leaving.
                running, next_spawn, self._spawned = False, now + _RESPAWN_PAUSE, None
            if spawn and not running and now >= next_spawn:
                self._spawned, running = self._spawn(), True
            time.sleep(_POLL)
        raise AgentwatchError(f"the daemon did not come up; see {self._layout.log}")

    def _spawn(self) -> "Popen[bytes]":
        import subprocess

        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
        try:
            os.makedirs(self._layout.root, 0o700, exist_ok=True)
            log = os.open(self._layout.log, flags, 0o600)
        except OSError as error:
            raise AgentwatchError(
                f"cannot use the state folder {self._layout.root}: {error.strerror}. "
                "Choose another with --state-dir"
            ) from None
        try:
            self._log_start = os.fstat(log).st_size
            return subprocess.Popen(
                [*own_command(), "--state-dir", self._layout.root, "daemon", "--transient"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                umask=0o022,
                start_new_session=True,
            )
        finally:
            os.close(log)

    def _last_words(self) -> str:
        with open(self._layout.log, "rb") as log:
            log.seek(self._log_start)
            lines = os.fsdecode(log.read()).strip().splitlines()
        if not lines or any(line.startswith("Traceback") for line in lines):
            cause = f" ({lines[-1]})" if lines else ""
            return f"the daemon ended as it started{cause}; see {self._layout.log}"
        return "\n".join(line.removeprefix("agentwatch: ") for line in lines[-_LOG_LINES:])


def _in_sight(daemon: socket.socket) -> socket.socket:
    """The daemon itself refuses a peer that it cannot see."""
    if not daemon.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED):  # its first field is the pid
        daemon.close()
        raise AgentwatchError(pid_namespaces.APART)
    return daemon
