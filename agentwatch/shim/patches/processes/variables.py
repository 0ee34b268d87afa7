"""The environment of a process that a call starts: without `drop_env`, and with `TRACEPARENT`."""

import ctypes
import os
from collections.abc import Mapping
from typing import Any

from agentwatch.core.tracing.traceparent import VARIABLE
from agentwatch.shim import environment
from agentwatch.shim.context import OpenCall

_entries = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.PyDLL(None), "environ")


def for_child(call: OpenCall, given: Mapping[Any, Any] | None) -> Mapping[Any, Any]:
    """`given` is None for this process's own. An empty one stays so, and a tool's own span wins."""
    env: Mapping[Any, Any] = _inherited() if given is None else given
    if call.traceparent and (env or given is None):
        name = VARIABLE if isinstance(next(iter(env), b""), str) else VARIABLE.encode()
        if given is None or name not in env or os.fsdecode(env[name]) == os.environ.get(VARIABLE):
            value = call.traceparent if isinstance(name, str) else call.traceparent.encode()
            env = {**env, name: value}
    return environment.without(call.drop_env, env) if call.drop_env else env


def _inherited() -> dict[bytes, bytes]:
    """Not `os.environb`, which lacks what `putenv` and libraries in C have set."""
    found: dict[bytes, bytes] = {}
    index = 0
    while _entries and (entry := _entries[index]) is not None:
        name, equals, value = entry.partition(b"=")
        if name and equals:
            found.setdefault(name, value)
        index += 1
    return found
