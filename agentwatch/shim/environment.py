"""Keep variables from a call's processes."""

import ctypes
import json
import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import AnyStr, TypeVar

V = TypeVar("V")

# What `isolate: process` drops on top of the policy's `drop_env`.
SECRET_NAMES = (
    "*_KEY",
    "*_KEY_ID",
    "*APIKEY*",
    "*TOKEN",
    "*SECRET*",
    "*PASSWORD*",
    "*PASSWD*",
    "*CREDENTIAL*",
    "SSH_AUTH_SOCK",
)
_MAX_ARGS_VARIABLE = 100_000  # Linux refuses to start a program with a variable over 128 KiB
KEPT = "="  # among patterns, before a name that stays: it holds a placeholder that the call may use


def is_dropped(patterns: Sequence[str], name: str | bytes) -> bool:
    text = os.fsdecode(name)
    return KEPT + text not in patterns and any(fnmatchcase(text, pattern) for pattern in patterns)


def without(patterns: Sequence[str], environment: Mapping[AnyStr, V]) -> dict[AnyStr, V]:
    return {name: value for name, value in environment.items() if not is_dropped(patterns, name)}


def of_command(
    given: Mapping[str, str], args: Mapping[str, object], drop_env: Sequence[str], isolate: str
) -> dict[str, str]:
    """What the command of an `agentwatch call` starts with."""
    env = without([*drop_env, *(SECRET_NAMES if isolate == "process" else ())], given)
    env.pop("AGENTWATCH_ARGS", None)
    if len(arguments := json.dumps(args)) <= _MAX_ARGS_VARIABLE:
        env["AGENTWATCH_ARGS"] = arguments
    return env


def erase(patterns: Sequence[str]) -> None:
    """Drop variables from this process, which must have a single thread.

    The values are overwritten too, as /proc/self/environ goes on showing an unset variable.
    """
    if not patterns:
        return
    entries = ctypes.POINTER(ctypes.c_void_p).in_dll(ctypes.PyDLL(None), "environ")
    addresses: list[int] = []
    while entries and (address := entries[len(addresses)]):
        addresses.append(address)
    for address in addresses:
        name, _, value = ctypes.string_at(address).partition(b"=")
        if name and is_dropped(patterns, name):
            os.unsetenv(name)
            ctypes.memset(address + len(name) + 1, 0, len(value))
    for name in list(os.environb):
        if name and is_dropped(patterns, name):
            del os.environb[name]
