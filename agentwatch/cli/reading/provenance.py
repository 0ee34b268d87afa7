"""`agentwatch provenance`."""

import json
import os
import sys

import click

from agentwatch.cli.support import sudo
from agentwatch.cli.support.store_access import reading
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert


@click.command()
@click.argument("path")
@click.option("--run", metavar="RUN", help="Look only in this run.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines, one event a step.")
@click.pass_obj
def provenance(layout: Layout, path: str, run: str | None, as_json: bool) -> None:
    """Show which calls made and used a file, through renames, links and copies.

    The file need not exist any more. Exits 1 if no event names it.
    """
    from agentwatch.analysis import custody
    from agentwatch.ui import output
    from agentwatch.ui.report import terminal

    if not path:
        raise click.BadParameter("it is empty", param_hint="PATH")
    with reading(layout) as reader:
        within = None if run is None else reader.find_run(run)
        with sudo.as_caller():  # events hold resolved paths, but a link may be newer than they are
            names = dict.fromkeys((os.path.realpath(path), os.path.abspath(path)))
        chains = (custody.trace(reader, name, within) for name in names)
        chain = next((chain for chain in chains if chain.steps), None)
    if chain is None:
        print(f"agentwatch: no recorded event names {inert(next(iter(names)))}", file=sys.stderr)
        sys.exit(1)
    if not as_json:
        terminal.show_chain(output.console(), chain, sudo.caller().cwd, dated=True)
        return
    for step in chain.steps:
        print(json.dumps(step.to_json()))
    if chain.cut:
        print("agentwatch: the chain is longer than this; narrow it with --run", file=sys.stderr)
