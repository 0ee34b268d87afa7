"""The warden's process. Its main thread stays root, and talks to the supervisor and the daemon.

From the supervisor: {init: pid}, answered by {warnings} once the marks stand; then {drain},
answered by {busy} now and then, and by {} once nothing is left to record.
To it, at any time: {failed: text}, its last words.
"""

import contextlib
import fcntl
import os
import resource
import select
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

from agentwatch.core import wire
from agentwatch.core.linux import cgroups, syscalls
from agentwatch.core.threads import on_new_thread
from agentwatch.kernel.questions import KernelJudge
from agentwatch.sandbox.plan import Plan, release_stdio
from agentwatch.sandbox.warden import stand_in
from agentwatch.sandbox.warden.clerk import Clerk
from agentwatch.sandbox.warden.domains import Domains
from agentwatch.sandbox.warden.fanotify import Fanotify
from agentwatch.sandbox.warden.ignoring import IgnoreMarks
from agentwatch.sandbox.warden.keeper.desk import UndoDesk
from agentwatch.sandbox.warden.keeper.spans import MAX_SPANS
from agentwatch.sandbox.warden.look_ahead import look_ahead
from agentwatch.sandbox.warden.marks import Marks
from agentwatch.sandbox.warden.native.shared import shared
from agentwatch.sandbox.warden.notifications import SeccompListener
from agentwatch.sandbox.warden.receivers import Receivers
from agentwatch.sandbox.warden.waiting import WaitingRoom

_CREDENTIALS = struct.Struct("iII")


class Post(NamedTuple):
    """What a warden is given."""

    plan: Plan
    run: wire.Message  # the daemon's answer to `prepare`
    group: Fanotify | None
    supervisor: socket.socket
    command: socket.socket  # on which the run's command names its seccomp listener


def main(post: Post) -> NoReturn:
    try:
        warden = _Warden(post)
        with contextlib.suppress(ConnectionError):  # the supervisor has gone, and so will the run
            warden.serve()
        # Until then an open that waits at a mark must not be let through.
        cgroups.Cgroup(post.run["cgroup"]).wait_empty(60)
        warden.drain(lambda: None)
    except BaseException as error:
        _fail(post.supervisor, error)
    os._exit(0)


def _fail(supervisor: socket.socket, error: BaseException) -> NoReturn:
    with contextlib.suppress(OSError):
        wire.send(supervisor, {"failed": f"{type(error).__name__}: {error}"})
    os._exit(1)


class _Warden:
    def __init__(self, post: Post) -> None:
        self._post = post
        os.setpgid(0, 0)  # Ctrl-Z is for the run. The session stays, for /dev/tty.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        syscalls.prctl(syscalls.PR_SET_NAME, b"aw-warden")
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        release_stdio(0, 1, 2)
        # Once there are threads, each doubling of the descriptor table waits for all CPUs.
        os.close(fcntl.fcntl(0, fcntl.F_DUPFD, min(most, MAX_SPANS) - 1))
        sys.setswitchinterval(0.0005)
        os.chdir("/")
        self._judge = KernelJudge(post.plan.layout.pins, post.run["slot"])
        shared.judge, shared.run_slot, shared.pending = self._judge.for_c()
        self._proc = os.open("/proc", os.O_PATH)
        self._own = os.open(f"/proc/{os.getpid()}/fd", os.O_PATH)
        self._ignored = IgnoreMarks(post.group, self._judge, post.plan.cwd) if post.group else None
        self._clerk: Clerk | None = None
        self._undo: UndoDesk | None = None
        self._warnings: list[str] = []
        if rules := post.run.get("undo"):
            try:
                self._undo = UndoDesk(post.plan, post.run["run"], rules, self._judge)
            except OSError as error:
                self._warnings.append(f"nothing can be kept for undo: {error}")

    def serve(self) -> NoReturn:
        post = self._post
        reloads = socket.socket(socket.AF_UNIX)
        wire.at_path(reloads.bind, post.plan.layout.warden_socket(post.run["run"]))
        reloads.listen()
        init = wire.receive(post.supervisor)["init"]
        self._mounts = os.open(f"/proc/{init}/ns/mnt", os.O_RDONLY)
        table = os.open(f"/proc/{init}/mountinfo", os.O_RDONLY)
        for place in self._as_agent(partial(self._start_marks, table)) or ():
            self._warnings.append(
                f"{place} takes no fanotify mark, so a read there is killed, not refused"
            )
        wire.send(post.supervisor, {"warnings": self._warnings})
        if listener := self._take_listener():
            self._start_holds(listener)
        while True:
            if reloads in select.select([post.supervisor, reloads], [], [])[0]:
                self._sit_out_reload(reloads.accept()[0])
                continue
            wire.receive(post.supervisor)
            self.drain(partial(wire.send, post.supervisor, {"busy": True}))
            wire.send(post.supervisor, {})

    def drain(self, still_busy: Callable[[], None]) -> None:
        clerk, self._clerk = self._clerk, None
        if clerk:
            clerk.turn.take()
        undo, self._undo = self._undo, None
        if undo:
            undo.end(lambda work: self._as_agent(partial(self._spawn, work)), still_busy)

    def _start_marks(self, table: int) -> list[str]:
        if not self._post.group or not self._ignored:
            return []
        marks = Marks(self._post.group, self._judge, self._ignored, table)
        self._spawn(marks.serve)
        unmarked = marks.mark_mounts()
        shared.marks_starts = not unmarked
        self._spawn(marks.follow_mounts)
        self._spawn(self._ignored.follow_changes)
        self._spawn(partial(look_ahead, self._ignored, os.fsencode(self._post.plan.cwd)))
        return unmarked

    def _take_listener(self) -> SeccompListener | None:
        """The command cannot send it: sendmsg is held. None if the command never got that far."""
        command = self._post.command
        number, sender, _, _ = command.recvmsg(16, socket.CMSG_SPACE(_CREDENTIALS.size))
        if not number:
            return None
        process = syscalls.pidfd_open(_CREDENTIALS.unpack(sender[0][2])[0])
        listener = SeccompListener(syscalls.syscall("pidfd_getfd", process, int(number), 0))
        os.close(process)
        return listener

    def _start_holds(self, listener: SeccompListener) -> None:
        post = self._post
        room = WaitingRoom(listener, self._proc, post.plan.layout.operator_socket, post.run["run"])
        domains = Domains(self._judge, post.run["cgroup"])
        undo = self._undo
        clerk = self._clerk = Clerk(
            listener,
            self._judge,
            self._proc,
            domains,
            self._ignored,
            undo.keeper if undo else None,
            room.add,
            post.run["warden"].get("git"),
        )

        def serve_answered() -> NoReturn:
            while True:
                clerk.serve(*room.answered.get())

        def start() -> None:
            self._spawn(Receivers(listener, clerk.serve, self._spawn).run)
            self._spawn(serve_answered)
            if undo:
                self._spawn(partial(undo.serve, clerk.turn))

        self._spawn(room.serve)
        self._as_agent(start)
        post.command.send(b"!")

    def _sit_out_reload(self, daemon: socket.socket) -> None:
        """The daemon swaps the policy between our answer and its hanging up."""
        no_marks = self._ignored.kept_off() if self._ignored else contextlib.nullcontext()
        with daemon, no_marks, contextlib.suppress(OSError):
            daemon.send(b"!", socket.MSG_NOSIGNAL)
            daemon.recv(1)

    def _as_agent(self, start: Callable[[], list[str] | None]) -> list[str] | None:
        """The threads that `start` spawns are the agent's equals too."""

        def run() -> list[str] | None:
            stand_in.become(self._post.plan.who, self._mounts, self._own)
            return start()

        return on_new_thread(run)

    def _spawn(self, work: Callable[[], object]) -> None:
        """A thread that fails ends the warden, and so the run."""

        def run() -> None:
            try:
                work()
            except BaseException as error:
                _fail(self._post.supervisor, error)

        threading.Thread(target=run, daemon=True).start()
