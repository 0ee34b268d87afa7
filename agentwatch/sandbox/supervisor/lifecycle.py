"""One run from start to finish, as seen from outside it."""

import contextlib
import os
import signal
import socket
from typing import NamedTuple

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import cgroups
from agentwatch.core.text import inert
from agentwatch.sandbox import namespaces
from agentwatch.sandbox.plan import Plan
from agentwatch.sandbox.supervisor import init
from agentwatch.sandbox.supervisor.agent_process import Inheritance
from agentwatch.sandbox.supervisor.daemon_link import Link
from agentwatch.sandbox.supervisor.job_control import JobControl

_KILLED = 128 + signal.SIGKILL
_IDLE_DAEMON_WAIT = 3.0
_OWN_DESCRIPTORS = ("/dev/stdin", "/dev/fd/", "/proc/self/")


class Options(NamedTuple):
    policy: str
    audit: bool
    name: str | None
    require_daemon: bool
    require_prevention: bool


def supervise(plan: Plan, options: Options) -> int:
    """The command's exit code. Raises AgentwatchError if it was never started."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignoring it is inherited, and breaks wait
    if options.policy.startswith(_OWN_DESCRIPTORS):
        raise AgentwatchError(
            f"--policy {options.policy}: the daemon cannot read this command's descriptors. "
            "Save the policy to a file"
        )
    link = Link(plan.layout)
    try:
        run = link.ask(_request(plan, options), spawn=not options.require_daemon, patient=False)
    except AgentwatchError:
        link.await_exit(None, _IDLE_DAEMON_WAIT)
        raise
    for warning in run["warnings"]:
        say(f"warning: {warning}")
    # The daemon knows the files. These are their names as typed, symlinks and all.
    guarded = [*run["guarded"], *plan.launcher()]
    if not options.policy.startswith("builtin:"):
        guarded.append(os.path.join(plan.cwd, options.policy))

    job = JobControl()
    given = Inheritance(plan, run, job.signals.earlier_mask, job.terminal, job.lent)
    channel, init_end = socket.socketpair()
    init_pid, code = 0, None
    try:
        with init_end:
            init_pid = _fork_init()
            if init_pid == 0:
                link.close()
                channel.close()
                init.main(given, init_end, guarded)
        _expect(channel)
        link.ask({"op": "start", "run": run["run"], "init": init_pid}, spawn=False)
        wire.send(channel, {"go": True})
        _expect(channel)
        init.release_stdio(0, 1)
        try:
            code = job.follow(channel, init_pid)
        except ConnectionError:  # init was killed, and the run with it
            code = _KILLED
    finally:
        job.close(signalled=code is not None and code > 128)
        _finish(link, run["run"], code, channel, init_pid)
    return code


def say(text: str) -> None:
    lines = "\n".join(map(inert, text.split("\n")))
    with contextlib.suppress(OSError):  # a closed stderr must not cost the exit code
        os.write(2, f"agentwatch: {lines}\n".encode())


def _request(plan: Plan, options: Options) -> wire.Message:
    return {
        "op": "prepare",
        "policy": options.policy,
        "audit": options.audit,
        "name": options.name,
        "user": plan.user,
        "machine": plan.machine().to_json(),
        "require_prevention": options.require_prevention,
        "cgroup": cgroups.own(),
        "gids": plan.who.groups,
    }


def _fork_init() -> int:
    try:
        return namespaces.fork_init()
    except OSError as error:
        raise AgentwatchError(
            f"cannot make the run's PID namespace ({error.strerror}). "
            "It takes root with CAP_SYS_ADMIN; in a container, --privileged"
        ) from None


def _expect(channel: socket.socket) -> None:
    try:
        report = wire.receive(channel)
    except ConnectionError:
        raise AgentwatchError("the run's init process was killed while it started") from None
    if "failed" in report:
        raise AgentwatchError(report["failed"])


def _finish(
    link: Link, run_id: str, code: int | None, channel: socket.socket, init_pid: int
) -> None:
    """`code` is None if the command never started."""
    reply: wire.Message = {}
    recorded = init.NOT_STARTED if code is None else code
    try:
        reply = link.ask({"op": "finish", "run": run_id, "exit_code": recorded}, spawn=True)
    except (AgentwatchError, OSError) as error:
        say(f"run {run_id} has ended, but its last records wait for the next daemon: {error}")
    finally:
        channel.close()
        if init_pid:
            os.kill(init_pid, signal.SIGKILL)
            os.waitpid(init_pid, 0)
    if code is not None or reply.get("breaches"):
        for line in reply.get("summary", ()):
            say(line.removeprefix("agentwatch: "))
    if reply.get("leaving"):
        link.await_exit(reply["leaving"])
