"""`agentwatch run`."""

from typing import Any

import click

from agentwatch.agents import recognition
from agentwatch.cli.running import supervising
from agentwatch.cli.support.party_names import party_option
from agentwatch.core.layout import Layout
from agentwatch.sandbox.supervisor import lifecycle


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
def run(layout: Layout, /, command: tuple[str, ...], **flags: Any) -> None:
    """Run CMD under a policy, and record what it does.

    Exits as CMD did: 137 if it was killed, 125 if it could not start.
    """
    supervising.start(layout, command, **flags)
