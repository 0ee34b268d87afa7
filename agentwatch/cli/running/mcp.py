"""`agentwatch mcp`: an MCP server behind the gate."""

import logging
import signal
import sys

import click

from agentwatch.core.client import in_run
from agentwatch.core.errors import AgentwatchError


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--policy", metavar="FILE", help="Outside a run: the policy of the run it starts.")
@click.option("--audit", is_flag=True, help="Outside a run: record the verdicts and stop nothing.")
@click.option("--name", help="Outside a run: a name to find the run by.")
@click.option("--role", help="The role of every call.")
@click.argument("server", metavar="-- SERVER...", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_context
def mcp(
    context: click.Context,
    policy: str | None,
    audit: bool,
    name: str | None,
    role: str | None,
    server: tuple[str, ...],
) -> None:
    """Relay stdio to the MCP server SERVER, and make each tools/call a call.

    Give this command to the MCP client in place of the server's own. Exits as the server did.
    """
    if not in_run():
        from agentwatch.cli.running.run import run
        from agentwatch.sandbox.caller import own_command

        relay = (*own_command(), "mcp", *([f"--role={role}"] if role else []), "--", *server)
        context.invoke(
            run, policy=policy or "builtin:default", audit=audit, name=name, command=relay
        )
    elif policy or audit:
        raise AgentwatchError(
            "this process is in a run already, and that run's policy applies to the server; "
            "put the server's tools there, and drop --policy and --audit"
        )
    else:
        sys.exit(_relay(server, role))


def _relay(server: tuple[str, ...], role: str | None) -> int:
    from agentwatch.bridges.mcp.relay import Relay

    logging.basicConfig(format="agentwatch mcp: %(message)s")
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    # Not sys.stdin and sys.stdout: Python aborts at exit if another thread is still using them.
    requests, replies = open(0, "rb", closefd=False), open(1, "wb", closefd=False)  # noqa: SIM115
    return Relay(server, replies, role).serve(requests)
