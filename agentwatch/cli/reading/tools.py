"""`agentwatch tools`: a bill of materials of the tools that runs have called."""

import json
from typing import TYPE_CHECKING

import click

from agentwatch.analysis.inventory import ToolVersion, tool_versions
from agentwatch.cli.support.store_access import (
    bundle_option,
    incident_option,
    note_unknown_tool,
    party_filters,
    reading,
    single_option,
    window_options,
)
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert
from agentwatch.records import outcomes, times
from agentwatch.store.database import NoStore
from agentwatch.store.query.reader import Filters

if TYPE_CHECKING:
    from typing_extensions import Unpack


@click.command()
@single_option("--run", "RUN", "Only this run's: an id, a prefix, a name or `last`.")
@single_option("--tool", "NAME", "Only this tool.")
@party_filters
@incident_option
@window_options
@bundle_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.pass_obj
def tools(layout: Layout, /, as_json: bool, **filters: "Unpack[Filters]") -> None:
    """List each version of each tool seen: package, source hash and warnings.

    To pin a tool, put its hash in the policy as `tools: {NAME: {sha256: HASH}}`.
    """
    try:
        with reading(layout) as reader:
            versions = tool_versions(reader.calls(**filters))
            if not versions:
                note_unknown_tool(reader, filters["tool"])
    except NoStore as error:
        if filters["run"] is not None or filters["incident"] is not None:
            raise
        click.echo(inert(f"agentwatch: {error}"), err=True)
        return
    for version in versions:
        for line in [json.dumps(version.to_json())] if as_json else _lines(version):
            click.echo(inert(line))


def _lines(version: ToolVersion) -> list[str]:
    code = version.code
    count = outcomes.counted(version.calls, "call")
    count += f", {version.blocked:,} blocked" if version.blocked else ""
    lines = [f"{version.tool}  ({count}; last {times.to_the_second(version.last_seen)})"]
    if function := ".".join(filter(None, (code.module, code.qualname))):
        lines.append(f"  code     {function}")
    if package := " ".join(filter(None, (code.package, code.version))):
        lines.append(f"  package  {package}")
    lines.append(f"  sha256   {code.sha256 or 'none was reported, so it cannot be pinned'}")
    return lines + [f"  warning  {warning}" for warning in version.warnings]
