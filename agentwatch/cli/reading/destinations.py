"""`agentwatch destinations`."""

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from agentwatch.cli.support import columns, operator
from agentwatch.cli.support.store_access import (
    bundle_option,
    incident_option,
    note_empty_window,
    note_losses,
    note_unknown_tool,
    party_filters,
    reading,
    window_options,
)
from agentwatch.core import sizes
from agentwatch.core.layout import Layout
from agentwatch.records import quoting
from agentwatch.store.database import NoStore

if TYPE_CHECKING:
    from agentwatch.analysis.destinations import Grouping, HostTotal

_NAMED = 3  # ports or tools in one row
_OUTSIDE = "(outside calls)"


@click.command()
@click.option("--run", metavar="RUN", help="An id, a unique prefix, a name or `last`.")
@click.option("--call", metavar="ID", help="A call's id or uid.")
@click.option("--tool", metavar="NAME", help="Only this tool's.")
@click.option("--host", metavar="HOST", help="A name, *.name, address or CIDR, with any :PORT.")
@party_filters
@incident_option
@window_options
@click.option(
    "--by",
    type=click.Choice(["host", "tool", "call"]),
    default="host",
    help="Give each tool, or each call, rows of its own.",
)
@bundle_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines: one a call and place.")
@click.pass_obj
def destinations(
    layout: Layout,
    run: str | None,
    call: str | None,
    tool: str | None,
    host: str | None,
    session: str | None,
    user: str | None,
    incident: str | None,
    since: int | None,
    until: int | None,
    by: "Grouping",
    as_json: bool,
) -> None:
    """List where runs have sent data, and how many bytes went each way."""
    from agentwatch.analysis import destinations as sums
    from agentwatch.store.query.flows import flows, is_counted

    note_empty_window(since, until)
    try:
        with reading(layout) as reader:
            operator.await_counts(layout)
            outside = False
            if incident is not None:
                found = reader.find_incident(incident)
                run, call, outside = found.run, found.call_uid, not found.call_uid
            if run is not None and not is_counted(reader, run):
                click.echo("agentwatch: the release that recorded it counted no bytes", err=True)
            note_losses(reader, run)
            rows = sums.of_calls(
                flows(
                    reader,
                    run=run,
                    call=call,
                    tool=tool,
                    session=session,
                    user=user,
                    outside=outside,
                    since=since,
                    until=until,
                )
            )
            if not rows:
                note_unknown_tool(reader, tool)
    except NoStore as error:
        if (run, call, incident) != (None, None, None):
            raise
        click.echo(f"agentwatch: {error}", err=True)
        rows = []
    try:
        rows = rows if host is None else sums.to_host(rows, host)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--host") from None
    if as_json:
        for row in rows:
            print(json.dumps(row.to_json(), separators=(",", ":")))
    elif rows:
        last = {"host": ["TOOLS"], "tool": ["TOOL"], "call": ["TOOL", "CALL"]}[by]
        heading = ["HOST", "PORTS", "CONNECTIONS", "SENT", "RECEIVED", *last]
        columns.show(heading, map(_cells, sums.totals(rows, by)), numbers=(2, 3, 4))


def _cells(total: "HostTotal") -> list[str]:
    places = sorted({(row.port, row.protocol) for row in total.rows})
    ports = (str(port) if protocol == "tcp" else f"{port}/{protocol}" for port, protocol in places)
    tools = dict.fromkeys(quoting.name(row.tool) if row.tool else _OUTSIDE for row in total.rows)
    return [
        quoting.clipped(total.host) + " (inbound)" * total.inbound,
        _some(ports),
        f"{total.connections:,}",
        sizes.shown(total.bytes_sent),
        sizes.shown(total.bytes_received),
        _some(tools),
        *(quoting.name(call or "-") for call in total.who[1:2]),
    ]


def _some(words: Iterable[str]) -> str:
    listed = list(words)
    more = f" and {len(listed) - _NAMED:,} more" if listed[_NAMED:] else ""
    return ", ".join(listed[:_NAMED]) + more
