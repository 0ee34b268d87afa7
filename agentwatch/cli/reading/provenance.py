"""`agentwatch provenance`."""

import json
import os
import sys

import click

from agentwatch.cli.support import operator, sudo
from agentwatch.cli.support.store_access import bundle_option, note_losses, reading
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert


@click.command()
@click.argument("path")
@click.option("--run", metavar="RUN", help="Look only in this run.")
@bundle_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines, one event a step.")
@click.pass_obj
def provenance(layout: Layout, path: str, run: str | None, as_json: bool) -> None:
    """Show which calls made and used a file or folder, and which connections may have carried it.

    It is followed through renames, links and copies, and need not exist any more. Exits 1 if no
    event names it.
    """
    from agentwatch.analysis import custody
    from agentwatch.ui import output
    from agentwatch.ui.report import terminal

    if not path:
        raise click.BadParameter("it is empty", param_hint="PATH")
    if path.partition("/")[0] == "~":  # it was quoted
        path = sudo.caller().environment.get("HOME", os.path.expanduser("~")) + path[1:]
    with reading(layout) as reader:
        operator.await_counts(layout)
        within = None if run is None else reader.find_run(run)
        note_losses(reader, run)
        with sudo.as_caller():  # events hold resolved paths, but a link may be newer than they are
            names = dict.fromkeys((os.path.realpath(path), os.path.abspath(path)))
            is_file = os.path.isfile(path)
        traces = [custody.trace] if is_file else [custody.trace_folder, custody.trace]
        chains = (trace(reader, name, within) for trace in traces for name in names)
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
