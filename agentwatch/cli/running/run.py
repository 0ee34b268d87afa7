"""`agentwatch run`."""

import os
import signal
from collections.abc import Callable
from typing import NoReturn

import click

from agentwatch.agents import recognition
from agentwatch.cli.support import sudo
from agentwatch.cli.support.party_names import party_option
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.linux import credentials
from agentwatch.sandbox import plan
from agentwatch.sandbox.supervisor import lifecycle
from agentwatch.sandbox.supervisor.init import NOT_STARTED


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--policy", metavar="FILE", help="[builtin:default, and a coding agent's own]")
@click.option(
    "--agent",
    type=click.Choice([*recognition.NAMES, "none"]),
    help="The coding agent that CMD starts, to make its tools calls [found from CMD].",
)
@click.option("--audit", is_flag=True, help="Record the verdicts and stop nothing.")
@click.option("--name", help="A name to find the run by.")
@party_option("--session", help="The session of CMD's calls.")
@click.option("--user", help="Run CMD as this user instead of as you.")
@click.option("--require-daemon", is_flag=True, help="Fail if no daemon is up; start none.")
@click.option(
    "--require-prevention",
    is_flag=True,
    help="Fail if this machine could only kill, not refuse, a breach of the rules on files.",
)
@click.option(
    "--fail-on",
    type=click.Choice(list(lifecycle.FAIL_ON)),
    multiple=True,
    help="Exit 3 in place of 0 if the run had a breach, or a blocked call; may repeat.",
)
@click.argument("command", metavar="-- CMD...", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_obj
def run(
    layout: Layout,
    policy: str | None,
    agent: str | None,
    audit: bool,
    name: str | None,
    session: str | None,
    user: str | None,
    require_daemon: bool,
    require_prevention: bool,
    fail_on: tuple[str, ...],
    command: tuple[str, ...],
) -> None:
    """Run CMD under a policy, and record what it does.

    Exits as CMD did: 137 if it was killed, 125 if it could not start.
    """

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
