"""`agentwatch report`."""

import json
import os
import sys

import click

from agentwatch.cli.support import sudo
from agentwatch.cli.support.meter import Meter
from agentwatch.cli.support.store_access import reading
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout


@click.command()
@click.option("--run", metavar="RUN", help="An id, a unique prefix or a name. Default: the last.")
@click.option("--call", metavar="ID", help="Only this call: its id or uid.")
@click.option("--html", metavar="FILE", help="Write one self-contained page instead.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.option(
    "--all", "everything", is_flag=True, help="List all of each call's actions and diffs."
)
@click.pass_obj
def report(
    layout: Layout,
    run: str | None,
    call: str | None,
    html: str | None,
    as_json: bool,
    everything: bool,
) -> None:
    """Show what each call asked for and was granted, beside what it did."""
    from agentwatch.analysis.survey import Survey
    from agentwatch.ui import output
    from agentwatch.ui.report import terminal

    if html is not None and as_json:
        raise click.UsageError("choose one of --html and --json")
    silent = html is not None or not sys.stdout.isatty()  # else the report is its own progress
    with reading(layout) as reader, Meter(silent and sys.stderr.isatty()) as progress:
        survey = Survey(reader, run, call, progress)
        if html is not None:
            from agentwatch.ui.report import page

            _write(html, page.render(survey), layout)
        elif as_json:
            for record in survey.records():
                print(json.dumps(record))
        else:
            terminal.show(output.console(), survey, None if everything else terminal.SHOWN)


def _write(path: str, page: str, layout: Layout) -> None:
    if os.path.realpath(path).startswith(layout.store):
        raise AgentwatchError(f"{path} belongs to the store; give --html another file")
    try:
        with sudo.as_caller(), open(path, "w", encoding="utf-8") as file:
            file.write(page)
    except OSError as error:
        raise AgentwatchError(f"cannot write {path}: {error.strerror}") from None
