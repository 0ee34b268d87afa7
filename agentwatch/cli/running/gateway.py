"""`agentwatch gateway`: the gate as a proxy for OpenAI's and Anthropic's APIs."""

import logging

import click

from agentwatch.cli.support import sudo
from agentwatch.core import durations
from agentwatch.core.layout import Layout


def _timeout(ctx: click.Context, parameter: click.Parameter, text: str) -> float:
    try:
        seconds = durations.seconds(text, bare=True)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if not 0 < seconds <= durations.seconds("1d"):
        raise click.BadParameter("it must be more than 0, and at most a day")
    return seconds


@click.command()
@click.option("--policy", metavar="FILE", required=True, help="For requests that name no crew.")
@click.option("--upstream", metavar="URL", required=True, help="The provider's base URL.")
@click.option(
    "--listen",
    metavar="ADDR",
    default="127.0.0.1:8400",
    show_default=True,
    help="HOST:PORT, or a PORT on loopback. Port 0 picks a free one.",
)
@click.option("--crew", "crews", metavar="NAME=FILE", multiple=True, help="A crew's own policy.")
@click.option("--role-header", metavar="NAME", default="X-Agentwatch-Role", show_default=True)
@click.option("--crew-header", metavar="NAME", default="X-Agentwatch-Crew", show_default=True)
@click.option(
    "--timeout",
    metavar="DURATION",
    callback=_timeout,
    default="10m",
    show_default=True,
    help="The longest that the upstream may be silent.",
)
@click.pass_obj
def gateway(
    layout: Layout,
    policy: str,
    upstream: str,
    listen: str,
    crews: tuple[str, ...],
    role_header: str,
    crew_header: str,
    timeout: float,
) -> None:
    """Stand between an agent and its model, and gate the tool calls in each reply.

    Point the agent's base_url here. Starts a daemon for its own lifetime if none is up.
    """
    from agentwatch.bridges.gateway import options, service
    from agentwatch.bridges.gateway.proxy import ProxySettings

    settings = ProxySettings(options.upstream(upstream), timeout, role_header, crew_header)
    address, files = options.listen(listen), options.policies(policy, crews)
    sudo.ensure_root()
    logging.basicConfig(format="agentwatch gateway: %(message)s")
    service.serve(layout, sudo.caller(), settings, address, files)
