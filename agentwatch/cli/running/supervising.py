"""`agentwatch run`, once its flags are read. Every run waits for what this imports."""

import os
import signal
from collections.abc import Callable
from typing import NoReturn

from agentwatch.agents import recognition
from agentwatch.cli.support import sudo
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.linux import credentials
from agentwatch.sandbox import plan
from agentwatch.sandbox.supervisor import lifecycle
from agentwatch.sandbox.supervisor.init import NOT_STARTED


def start(
    layout: Layout,
    command: tuple[str, ...],
    *,
    policy: str | None = None,
    agent: str | None = None,
    audit: bool = False,
    name: str | None = None,
    session: str | None = None,
    user: str | None = None,
    require_daemon: bool = False,
    require_prevention: bool = False,
    fail_on: tuple[str, ...] = (),
) -> NoReturn:
    def supervise() -> int:
        plan.check_stdio()
        sudo.ensure_root()
        made = _wired(plan.make(layout, sudo.caller(), command, user), agent)
        usual = "builtin:default" + (f"+{made.wiring.agent}" if made.wiring else "")
        chosen = usual if policy is None else policy
        options = lifecycle.Options(
            chosen, audit, name, require_daemon, require_prevention, fail_on, session
        )
        return lifecycle.supervise(made, options)

    _exit_as(supervise)


def resume(fd: int) -> NoReturn:
    """Where a supervisor goes on that has started afresh, to be rid of the secrets' values."""
    _exit_as(lambda: lifecycle.resume(fd))


def _exit_as(supervise: Callable[[], int]) -> NoReturn:
    try:
        code = supervise()
    except (AgentwatchError, OSError) as error:
        lifecycle.say(str(error))
        code = NOT_STARTED
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    os._exit(code)  # nothing is buffered, and the interpreter takes a while to tidy up


def _wired(made: plan.Plan, agent: str | None) -> plan.Plan:
    if agent == "none":
        return made
    with credentials.borrowed(made.who):
        found = recognition.recognise(made.command, made.cwd, made.environment, agent)
    if not found:
        return made
    from agentwatch.agents import wiring

    with credentials.borrowed(made.who):
        return made._replace(wiring=wiring.wire(made, found))
