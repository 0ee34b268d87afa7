"""Process 1 of a run. When it ends, the kernel kills everything else in the namespace.

To the supervisor: {ready}, then {started} or {failed: text}, then any of {terminal: signal} and
{stopped: signal}, and last {exited: code}. From it: {go}, then any of {signal, group},
{resume, foreground} and {orphan}. Init stays until the channel closes, so that the daemon can
still resolve paths in the run's mounts while it stores the last events.
"""

import contextlib
import os
import select
import signal
import socket
from typing import NoReturn

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import credentials, syscalls
from agentwatch.core.linux.signalfd import SignalQueue
from agentwatch.sandbox.mounts import furnish
from agentwatch.sandbox.mounts.placeholder_copies import PlaceholderCopies
from agentwatch.sandbox.plan import release_stdio
from agentwatch.sandbox.supervisor.agent_process import Inheritance, become_agent
from agentwatch.sandbox.supervisor.terminal_witness import TerminalWitness

NOT_STARTED = 125


def main(given: Inheritance, channel: socket.socket, guarded: list[str]) -> NoReturn:
    try:
        # Leave the caller's process group. While a member is in another PID namespace, the
        # kernel hides the sender of that group's signals from every member.
        os.setpgid(0, 0)
        signals = SignalQueue([signal.SIGCHLD])
        try:
            command, listener, copies = _start(given, channel, guarded)
        except Exception as error:
            wire.send(channel, {"failed": _explain(error)})
            channel.recv(1)
        else:
            wire.send(channel, {"started": True})
            release_stdio(0, 1, 2)
            _serve(command, listener, channel, signals, given.terminal, copies)
    finally:
        os._exit(0)


def _exit_code(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _start(
    given: Inheritance, channel: socket.socket, guarded: list[str]
) -> tuple[int, TerminalWitness | None, PlaceholderCopies]:
    cgroup_procs = os.open(given.run["cgroup"] + "/cgroup.procs", os.O_WRONLY)
    copies = furnish.build(given.plan, given.run, guarded)
    os.chdir("/")
    os.umask(given.plan.umask)
    _make_folders(given)
    # After the mounts, as a change of user on the way would have reset these.
    syscalls.prctl(syscalls.PR_SET_PDEATHSIG, signal.SIGKILL)
    syscalls.prctl(syscalls.PR_SET_DUMPABLE, 0)
    wire.send(channel, {"ready": True})
    wire.receive(channel)

    outcome, complaint = os.pipe()
    command = os.fork()
    if command == 0:
        try:
            become_agent(given, cgroup_procs)
        except BaseException as error:
            os.write(complaint, os.fsencode(_explain(error)))
        finally:
            os._exit(NOT_STARTED)
    os.close(complaint)
    os.close(cgroup_procs)
    if given.warden is not None:
        os.close(given.warden)
    with contextlib.suppress(OSError):  # whichever of the two comes first makes the group
        os.setpgid(command, command)
    listener = None if given.terminal is None else TerminalWitness(command)
    with open(outcome, "rb") as pipe:
        failure = pipe.read()  # a successful exec closes the other end
    if failure:
        os.waitpid(command, 0)
        raise AgentwatchError(os.fsdecode(failure))
    return command, listener, copies


def _make_folders(given: Inheritance) -> None:
    """Caches that built-in policies grant. For a missing one Landlock would grant its parent."""
    with credentials.borrowed(given.plan.who):
        for folder in given.run.get("folders", ()):
            with contextlib.suppress(OSError):
                os.makedirs(folder, exist_ok=True)


def _serve(
    command: int,
    listener: TerminalWitness | None,
    channel: socket.socket,
    signals: SignalQueue,
    terminal: int | None,
    copies: PlaceholderCopies,
) -> NoReturn:
    asked_for_terminal = False

    def report(kind: str, number: int) -> None:
        # A background job that uses the terminal shows twice: as a signal and as a stop. Report
        # only the first, or the SIGCONT that answers the second could come late and undo a Ctrl-Z.
        nonlocal asked_for_terminal
        wants = number in (signal.SIGTTIN, signal.SIGTTOU)
        if not (wants and asked_for_terminal):
            wire.send(channel, {kind: number})
        asked_for_terminal |= wants

    while True:
        heard = [listener.fileno()] if listener and listener.alive else []
        ready = select.select(
            [channel.fileno(), signals.fileno(), *heard, *copies.notices], [], []
        )[0]
        if set(copies.notices) & set(ready):
            copies.renew()
        signals.take()
        changes = _reap(command)
        if listener and (changes or listener.fileno() in ready):  # report a signal before its stop
            for number in listener.take():
                report("terminal", number)
        for status in changes:
            if os.WIFSTOPPED(status):
                report("stopped", os.WSTOPSIG(status))
            else:
                _kill_the_rest()
                wire.send(channel, {"exited": _exit_code(status)})
        if channel.fileno() in ready:
            order = wire.receive(channel)
            asked_for_terminal &= "resume" not in order
            with contextlib.suppress(OSError):  # the command may have just ended
                _obey(order, command, terminal)


def _reap(command: int) -> list[int]:
    """Collect every orphan that has ended. Returns the wait statuses of the command."""
    changes = []
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            if child[0] == command:
                changes.append(child[1])
    return changes


def _kill_the_rest() -> None:
    if os.getpid() == 1:  # so -1 reaches no further than the run's namespace
        with contextlib.suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)


def _obey(order: wire.Message, command: int, terminal: int | None) -> None:
    if "orphan" in order:
        os.setsid()
        return
    if "signal" in order and not order["group"]:
        os.kill(command, order["signal"])
        return
    group = os.getpgid(command)
    if order.get("foreground") and terminal is not None:
        with contextlib.suppress(OSError):
            os.tcsetpgrp(terminal, group)
    os.killpg(group, order.get("signal", signal.SIGCONT))


def _explain(error: BaseException) -> str:
    if isinstance(error, AgentwatchError):
        return str(error)
    if not isinstance(error, OSError):
        return f"cannot confine the run: {error!r}"
    place = f" at {error.filename}" if error.filename else ""
    return (
        f"cannot confine the run{place}: {error.strerror}. `agentwatch doctor` says what it needs"
    )
