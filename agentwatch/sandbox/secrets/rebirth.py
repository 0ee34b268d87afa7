"""The supervisor starts afresh once it has read values, as a run's init is a fork of it.

The values stay in a file in memory, which it keeps open and never reads again. Each daemon reads
them there, through /proc.
"""

import ctypes
import json
import os
from typing import Any, NoReturn

from agentwatch.core.layout import Layout
from agentwatch.core.linux.credentials import Credentials
from agentwatch.sandbox.caller import own_command
from agentwatch.sandbox.plan import CoveredFile, Plan, Wiring
from agentwatch.sandbox.secrets.gathering import Gathered


def start_again(gathered: Gathered, rest: dict[str, Any]) -> NoReturn:
    """`resumed` then gives the plan and `rest`."""
    mark = os.urandom(8).hex()
    holder = [os.getpid(), _in_memory({"mark": mark, "held": gathered.held}), mark]
    plan = gathered.plan._replace(holder=holder)._asdict() | {"layout": gathered.plan.layout.root}
    command = [*own_command(), "--supervise", str(_in_memory([plan, rest]))]
    os.execve(command[0], command, gathered.own_environment)


def resumed(fd: int) -> tuple[Plan, dict[str, Any]]:
    with open(fd, "rb") as file:
        fields, rest = json.load(file)
    plan = Plan(**fields)
    wiring = fields["wiring"] and Wiring(*fields["wiring"])
    _keep_from_children(fields["holder"][1])
    return plan._replace(
        layout=Layout(fields["layout"]),
        command=tuple(plan.command),
        who=Credentials(*plan.who),
        caller=Credentials(*plan.caller),
        wiring=wiring and wiring._replace(command=tuple(wiring.command)),
        covered=tuple(CoveredFile(*each) for each in plan.covered),
    ), rest


def _in_memory(content: object) -> int:
    fd: int = ctypes.CDLL(None).memfd_create(b"agentwatch", 0)  # conda's `os` lacks it
    os.fchmod(fd, 0o600)
    with open(fd, "w", encoding="ascii", closefd=False) as file:
        json.dump(content, file)
    os.lseek(fd, 0, os.SEEK_SET)
    return fd


def _keep_from_children(fd: int) -> None:
    held = [fd]

    def close() -> None:
        while held:
            os.close(held.pop())

    os.set_inheritable(fd, False)
    os.register_at_fork(after_in_child=close)
