"""`agentwatch mcp`: an MCP server behind the gate."""

import logging
import os

import click

from agentwatch.cli.support.party_names import party_option
from agentwatch.core.client import in_run
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.party import Party


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--policy", metavar="FILE", help="Outside a run: the policy of the run it starts.")
@click.option("--audit", is_flag=True, help="Outside a run: record the verdicts and stop nothing.")
@click.option("--name", help="Outside a run: a name to find the run by.")
@click.option("--role", help="The role of every call.")
@party_option("--session", help="The session of every call.")
@party_option("--user", help="The person whom every call is for.")
@click.option("--url", help="Speak Streamable HTTP to this address: that of SERVER, if given.")
@click.option(
    "--header",
    "headers",
    metavar="'NAME: VALUE'",
    multiple=True,
    help="Sent to --url, with each ${VARIABLE} filled in from the environment; may repeat.",
)
@click.argument("server", metavar="[-- SERVER...]", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def mcp(
    context: click.Context,
    policy: str | None,
    audit: bool,
    name: str | None,
    role: str | None,
    session: str | None,
    user: str | None,
    url: str | None,
    headers: tuple[str, ...],
    server: tuple[str, ...],
) -> None:
    """Relay stdio to an MCP server, and make each tools/call a call.

    Give this command to the MCP client in place of the server's own. Exits as the server did.
    """
    if url is None and not server:
        raise click.UsageError("give the server's command after --, or its address with --url")
    if server and server[0].startswith(("http://", "https://")):
        raise click.UsageError("give a server's address with --url")
    if headers and url is None:
        raise click.UsageError("--header needs --url")
    if not in_run():
        from agentwatch.cli.running.run import run
        from agentwatch.sandbox.caller import own_command

        given = [("role", role), ("session", session), ("user", user), ("url", url)]
        given += (("header", header) for header in headers)
        options = [f"--{option}={value}" for option, value in given if value is not None]
        relay = (*own_command(), "mcp", *options, "--", *server)
        context.invoke(
            run, policy=policy or "builtin:default", audit=audit, name=name, command=relay
        )
    elif policy or audit:
        raise AgentwatchError(
            "this process is in a run already, and that run's policy applies to the server; "
            "put the server's tools there, and drop --policy and --audit"
        )
    else:
        from agentwatch.bridges.mcp import serving

        logging.basicConfig(format="agentwatch mcp: %(message)s")
        os._exit(
            serving.serve(
                serving.connector(server, url, headers), role or None, Party(session, user)
            )
        )
