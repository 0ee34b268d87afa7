"""Handing work to a pool or to a new process, on behalf of a call."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from agentwatch.shim import confine
from agentwatch.shim.context import OpenCall, active, named_party, run_as, run_for

T = TypeVar("T")


def carried(function: Callable[..., Any], *, movable: bool) -> Callable[..., Any]:
    """Bind work to the call that hands it over, or to no call, whatever thread it lands on.

    Movable work does not depend on which of the pool's threads runs it, so it can be confined.
    """
    call, party = active(), named_party.get()
    if movable and call is not None and call.confines_threads:
        return functools.partial(run_for, party, _run_confined, call, function)
    return functools.partial(run_for, party, run_as, call, function)


def _run_confined(
    call: OpenCall, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    return confine.run_confined(call, lambda: function(*args, **kwargs))


def outside_calls(function: Callable[[], T]) -> T:
    """Start something that will serve every call, with no call's tag, ruleset or `drop_env`."""
    return confine.unconfined(lambda: run_as(None, function))


def spawn(call: OpenCall, start: Callable[[], int]) -> int:
    """Start a process from a thread made for the purpose, and give its pid.

    The child then shares its Landlock domain with no living thread of the orchestrator. If it
    did, it could read that thread's memory and environment through /proc.
    """
    return run_as(call, start) if call.grant is None else confine.run_confined(call, start)
