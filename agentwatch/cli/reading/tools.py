"""`agentwatch tools`: a bill of materials of the tools that runs have called."""

import json
from collections.abc import Iterable
from typing import Any

import click

from agentwatch.cli.support.store_access import reading
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert
from agentwatch.store.database import NoStore

_SOURCE = ("sha256", "package", "version", "module", "qualname")
_RISKS = {
    "subprocess": "uses subprocess, so it can start programs",
    "eval": "uses eval, so it can run text as code",
    "exec": "uses exec, so it can run text as code",
}


@click.command()
@click.option("--run", metavar="RUN", help="Only this run's: an id, a prefix, a name or `last`.")
@click.option("--tool", metavar="NAME", help="Only this tool.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.pass_obj
def tools(layout: Layout, run: str | None, tool: str | None, as_json: bool) -> None:
    """List each version of each tool seen: package, source hash and warnings.

    To pin a tool, put its hash in the policy as `tools: {NAME: {sha256: HASH}}`.
    """
    try:
        with reading(layout) as reader:
            entries = _entries(reader.calls(run=run, tool=tool))
    except NoStore as error:
        if run is not None:
            raise
        click.echo(inert(f"agentwatch: {error}"), err=True)
        return
    for entry in entries:
        for line in [json.dumps(entry)] if as_json else _lines(entry):
            click.echo(inert(line))


def _entries(calls: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    seen: dict[tuple[Any, ...], dict[str, Any]] = {}
    latest: dict[str, str] = {}
    for call in calls:
        tool, source = call["tool"], call["source"] or {}
        key = (tool, *map(source.get, _SOURCE))
        if key not in seen:
            uses = source.get("uses", [])
            warnings = [_RISKS.get(use, f"uses {use}") for use in uses]
            if source.get("sha256") and latest.get(tool, source["sha256"]) != source["sha256"]:
                warnings.append(f"its source has changed from {latest[tool]}")
            seen[key] = dict(zip(("tool", *_SOURCE), key, strict=True))
            seen[key].update(uses=uses, warnings=warnings, calls=0, blocked=0)
            seen[key]["first_seen"] = call["started"]
        entry = seen[key]
        entry["calls"] += 1
        entry["blocked"] += call["decision"] == "block"
        entry["last_seen"] = call["started"]
        if entry["sha256"]:
            latest[tool] = entry["sha256"]
    return sorted(seen.values(), key=lambda entry: entry["tool"])


def _lines(entry: dict[str, Any]) -> list[str]:
    count = f"{entry['calls']} call{'s' * (entry['calls'] != 1)}"
    count += f", {entry['blocked']} blocked" if entry["blocked"] else ""
    lines = [f"{entry['tool']}  ({count}; last {entry['last_seen'][:19]}Z)"]
    code = ".".join(filter(None, (entry["module"], entry["qualname"])))
    package = " ".join(filter(None, (entry["package"], entry["version"])))
    lines += [f"  code     {code}"] if code else []
    lines += [f"  package  {package}"] if package else []
    lines += [f"  sha256   {entry['sha256'] or 'none was reported, so it cannot be pinned'}"]
    return lines + [f"  warning  {warning}" for warning in entry["warnings"]]
