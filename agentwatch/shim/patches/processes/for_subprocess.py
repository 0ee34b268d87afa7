"""`subprocess`: a process that a call starts is confined, and gets the call's variables."""

import _posixsubprocess
import functools
import sys
from collections.abc import Callable
from typing import Any

from agentwatch.shim.context import active, run_as
from agentwatch.shim.patches.handoff import spawn
from agentwatch.shim.patches.processes import variables

_ENV_LIST = 5  # its place among the arguments of fork_exec


def install() -> None:
    # Both subprocess and multiprocessing end up in fork_exec.
    fork_exec = _wrap_fork_exec(_posixsubprocess.fork_exec)
    _posixsubprocess.fork_exec = fork_exec
    if hasattr(sys.modules.get("subprocess"), "_fork_exec"):
        vars(sys.modules["subprocess"])["_fork_exec"] = fork_exec


def _wrap_fork_exec(fork_exec: Callable[..., int]) -> Callable[..., int]:
    @functools.wraps(fork_exec)
    def for_call(*args: Any) -> int:
        call = active()
        if call is None:
            return fork_exec(*args)
        entries = args[_ENV_LIST]
        given = None if entries is None else dict(entry.split(b"=", 1) for entry in entries)
        env = variables.for_child(call, given)
        args = (*args[:_ENV_LIST], [*map(b"=".join, env.items())], *args[_ENV_LIST + 1 :])
        if any(map(callable, args[-2:])):
            # A preexec_fn: it may tie the child's life to this thread, and `for_os` confines it.
            return run_as(call, fork_exec, *args)
        return spawn(call, lambda: fork_exec(*args))

    return for_call
