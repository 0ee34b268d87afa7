"""`subprocess`: a process that a call starts is confined, and loses the call's `drop_env`."""

import _posixsubprocess
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from agentwatch.shim import environment
from agentwatch.shim.context import active, run_as
from agentwatch.shim.patches.handoff import spawn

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
        if call.drop_env:
            entries = args[_ENV_LIST]
            if entries is None:
                entries = [name + b"=" + value for name, value in os.environb.items()]
            kept = [
                entry
                for entry in entries
                if not environment.is_dropped(call.drop_env, entry.partition(b"=")[0])
            ]
            args = (*args[:_ENV_LIST], kept, *args[_ENV_LIST + 1 :])
        if any(map(callable, args[-2:])):
            # A preexec_fn: it may tie the child's life to this thread, and `for_os` confines it.
            return run_as(call, fork_exec, *args)
        return spawn(call, lambda: fork_exec(*args))

    return for_call
