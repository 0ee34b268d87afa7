"""`os`: a process that a call forks or spawns is confined, and gets the call's variables."""

import functools
import os
import types
from collections.abc import Callable
from typing import Any, NoReturn

from agentwatch.core.tracing import traceparent
from agentwatch.shim import confine, environment
from agentwatch.shim.context import active
from agentwatch.shim.patches.handoff import spawn
from agentwatch.shim.patches.imports import when_imported
from agentwatch.shim.patches.processes import shell, variables

_SPAWNS = ("posix_spawn", "posix_spawnp")


def install() -> None:
    for name in _SPAWNS:
        if getattr(os, name).__module__ != "gevent.os":
            setattr(os, name, _wrap_posix_spawn(getattr(os, name)))
    when_imported("gevent.os", _patch_beneath_gevent)
    os.system = _wrap_system(os.system)
    os.execve = _wrap_execve(os.execve)
    os.supports_fd.add(os.execve)
    os.register_at_fork(after_in_child=_after_fork)


def _patch_beneath_gevent(module: Any) -> None:
    """gevent's own versions must stay on their caller's thread, where they watch the child."""
    for name in _SPAWNS:
        raw = getattr(module, f"_raw_{name}", None)
        if isinstance(raw, types.BuiltinFunctionType):
            setattr(module, f"_raw_{name}", _wrap_posix_spawn(raw))


def _wrap_posix_spawn(posix_spawn: Callable[..., int]) -> Callable[..., int]:
    @functools.wraps(posix_spawn)
    def for_call(path: Any, argv: Any, env: Any, /, **options: Any) -> int:
        call = active()
        if call is None:
            return posix_spawn(path, argv, env, **options)
        env = variables.for_child(call, env)
        return spawn(call, lambda: posix_spawn(path, argv, env, **options))

    return for_call


def _wrap_system(system: Callable[..., int]) -> Callable[..., int]:
    @functools.wraps(system)
    def for_call(command: Any) -> int:
        if active() is None:
            return system(command)
        return shell.system(command)

    return for_call


def _wrap_execve(execve: Callable[..., NoReturn]) -> Callable[..., NoReturn]:
    @functools.wraps(execve)
    def for_call(path: Any, argv: Any, env: Any) -> NoReturn:
        if call := active():
            env = variables.for_child(call, env)
        execve(path, argv, env)

    return for_call


def _after_fork() -> None:
    confine.forget_starter()
    call = active()
    if call is None:
        return
    try:
        if call.grant is not None:
            call.grant.restrict()
        if call.traceparent:
            os.environ[traceparent.VARIABLE] = call.traceparent
        environment.erase(call.drop_env)
    except BaseException as error:  # Python would only print it, and let the child go on
        os.write(2, f"agentwatch: a child of {call!r} could not be confined: {error}\n".encode())
        os._exit(126)
    # The ruleset now binds the whole process, and Landlock allows only 16 layers.
    call.grant, call.confines_threads, call.lanes, call.at_end = None, False, [], []
