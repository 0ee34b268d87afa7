"""`agentwatch call`: a command as one tool call, for orchestrators in any language.

This is the long way. Most calls take `cli/shortcut.py` and `daemon/agents/commands.py`.
"""

import os
import signal
import subprocess
import sys
from typing import Any

import click

from agentwatch.cli.support.party_names import party_option
from agentwatch.core.client import CallOutcome
from agentwatch.core.errors import Blocked
from agentwatch.core.party import Party
from agentwatch.core.text import inert
from agentwatch.shim import calls, environment
from agentwatch.shim.context import Inside, OpenCall, run_for

_BLOCKED = 126
_NOT_FOUND = 127


@click.command()
@click.argument("tool")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- CMD...")
@click.option("--id", "call_id", metavar="ID", help="The orchestrator's id for this call.")
@click.option("--role", metavar="ROLE", help="The role of the agent that makes it.")
@party_option("--session", help="The session that it belongs to.")
@party_option("--user", help="The person whom the agent makes it for.")
@click.option("--agent-session", hidden=True)  # from `agentwatch hook`; `run --session` wins
@click.option("--arg", "pairs", metavar="K=V", multiple=True, help="An argument; may repeat.")
@click.option("--exact", is_flag=True, help="Block the call if an argument would be clamped.")
def call(
    tool: str,
    command: tuple[str, ...],
    call_id: str | None,
    role: str | None,
    session: str | None,
    user: str | None,
    agent_session: str | None,
    pairs: tuple[str, ...],
    exact: bool,
) -> None:
    """Inside a run: run CMD as one call of TOOL.

    Exits as CMD did, or with 126 if the call is blocked. CMD finds the call's arguments, after any
    clamping, as JSON in AGENTWATCH_ARGS.
    """
    asked = _arguments(pairs)
    try:
        request = calls.Request(tool, asked, role, call_id, framework=Party.of(agent_session))
        opened = run_for(Party(session, user), request.begin)
        outcome: CallOutcome = "blocked"
        try:
            if exact and opened.args != asked:
                raise Blocked(f"{opened.reason}, and --exact forbids that", tool, opened.id)
            outcome = "raised"
            status = _run(opened, command)
            if status <= 0:
                outcome = "killed" if status else "returned"
        finally:
            calls.end(opened, outcome)
    except Blocked as blocked:
        _say(str(blocked))
        sys.exit(_BLOCKED)
    if opened.message and (status or any(b["outcome"] == "killed" for b in opened.breaches)):
        _say(opened.message)
    sys.exit(128 - status if status < 0 else status)


def _arguments(pairs: tuple[str, ...]) -> dict[str, Any]:
    arguments = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not name or not equals:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE", param_hint="--arg")
        if name in arguments:
            raise click.BadParameter(f"{name!r} is given twice", param_hint="--arg")
        arguments[name] = text
    return arguments


def _run(opened: OpenCall, command: tuple[str, ...]) -> int:
    """The command's exit status, or the negative of the signal that ended it."""
    sealed = opened.isolate == "process"
    env = environment.of_command(os.environ, opened.args, opened.drop_env, opened.isolate)
    if opened.decision == "constrain":
        _say(f"agentwatch constrained call {opened.id} of {opened.tool}: {opened.reason}")
    # A terminal sends these to the command as well. A handler, unlike SIG_IGN, is not inherited.
    for number in (signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    try:
        with Inside(opened):
            child = subprocess.Popen(command, env=env, close_fds=sealed)
    except OSError as error:
        _say(f"agentwatch: cannot run {command[0]}: {error.strerror}")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _BLOCKED
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda received, _frame: child.send_signal(received))
    return child.wait()


def _say(text: str) -> None:
    click.echo("\n".join(map(inert, text.split("\n"))), err=True)
