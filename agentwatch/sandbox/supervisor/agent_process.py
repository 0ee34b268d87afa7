"""The process that becomes the agent."""

import errno
import os
import signal
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

from agentwatch.core import landlock
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import RUN_STAND_INS
from agentwatch.core.linux import credentials, syscalls
from agentwatch.core.paths import beneath
from agentwatch.core.text import inert
from agentwatch.core.wire import Message
from agentwatch.sandbox import seccomp
from agentwatch.sandbox.plan import Plan

_CLOSE_RANGE_CLOEXEC = 4
_NAMED_IN_A_WARNING = 3
_REMEDIES = {
    errno.EACCES: "If the policy refuses it, allow it and its interpreter under `exec`",
    errno.EPERM: "If the policy refuses it, allow it and its interpreter under `exec`",
    errno.ENOENT: "Check the interpreter that its #! line or its ELF header names",
    errno.ENOEXEC: "Give it a #! line, or name its interpreter",
}


class Inheritance(NamedTuple):
    """What the supervisor passes down through init."""

    plan: Plan
    run: Message  # the daemon's answer to `prepare`
    signal_mask: Iterable[int]
    terminal: int | None
    foreground: bool
    warden: int | None  # a socket to it


def become_agent(given: Inheritance, cgroup_procs: int) -> NoReturn:
    plan = given.plan
    os.setpgid(0, 0)  # so that kill(0, ...) stays in the run
    if given.foreground and given.terminal is not None:
        os.tcsetpgrp(given.terminal, os.getpid())
    credentials.become(plan.who)
    # The old working folder is a way into what the new mounts cover.
    os.chdir(plan.cwd)
    ruleset = _ruleset(given.run)
    credentials.renounce()
    if ruleset is not None:
        landlock.restrict(ruleset)
    _install_filter(given)
    syscalls.syscall("close_range", 3, 0xFFFFFFFF, _CLOSE_RANGE_CLOEXEC)
    environment = plan.agent_environment(given.run["run"], given.run.get("private_tmp", True))
    for name, text in given.run.get("stand_ins", {}).items():
        environment[name] = os.devnull if text is None else f"{RUN_STAND_INS}/{name}"
    environment |= given.run.get("proxy_variables", {})
    _restore_signals(given.signal_mask)
    # From here on every action is the agent's, and on record.
    os.write(cgroup_procs, b"0")
    try:
        os.execve(plan.program, (plan.wiring or plan).command, environment)
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, "Check the command")
        raise AgentwatchError(f"cannot start {plan.program}: {error.strerror}. {remedy}") from None


def _install_filter(given: Inheritance) -> None:
    if given.warden is None:
        seccomp.install()
        return
    listener = seccomp.install(given.run["warden"]["holds"])
    os.write(given.warden, b"%d" % listener)
    if not os.read(given.warden, 1):
        raise AgentwatchError("the run's warden ended as it started")
    os.close(listener)


def _ruleset(run: Message) -> int | None:
    if run["trees"] is None:
        return None
    trees = [(path, rights) for path, rights in run["trees"]]
    fd, missing = landlock.ruleset(trees, scope_abstract=run["scope_abstract"])
    present = {path for path, rights in trees if rights & landlock.WRITE}.difference(missing)
    widened = sorted({path for path in missing if not any(beneath(path, p) for p in present)})
    if widened:
        names = ", ".join(widened[:_NAMED_IN_A_WARNING])
        if len(widened) > _NAMED_IN_A_WARNING:
            names += f" and {len(widened) - _NAMED_IN_A_WARNING} more"
        warning = (
            f"granted for writing but not there yet: {inert(names)}. Landlock has to allow the "
            "parent folder instead; create the path first to have writes beside it refused"
        )
        os.write(2, f"agentwatch: warning: {warning}\n".encode())
    return fd


def _restore_signals(mask: Iterable[int]) -> None:
    """Undo Python's own arrangements. What the caller ignored, as with nohup, stays ignored."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
