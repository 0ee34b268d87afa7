"""`agentwatch report`."""

import json
import os
import sys

import click

from agentwatch.cli.support import sudo
from agentwatch.cli.support.meter import Meter
from agentwatch.cli.support.store_access import (
    bundle_option,
    incident_option,
    one_incident,
    party_filters,
    reading,
    runs_during,
    single_option,
    window_options,
)
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.party import Party


@click.command()
@click.argument("named", metavar="[INCIDENT]", required=False)
@single_option("--run", "RUN", "An id, a unique prefix or a name. Default: the last.")
@single_option("--call", "ID", "Only this call: its id or uid.")
@party_filters
@incident_option
@window_options
@bundle_option
@click.option("--html", metavar="FILE", help="Write one self-contained page instead.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.option(
    "--all", "everything", is_flag=True, help="List all of each call's actions and diffs."
)
@click.pass_obj
def report(
    layout: Layout,
    named: str | None,
    run: str | None,
    call: str | None,
    session: str | None,
    user: str | None,
    incident: str | None,
    since: int | None,
    until: int | None,
    html: str | None,
    as_json: bool,
    everything: bool,
) -> None:
    """Show what each call asked for and was granted, beside what it did.

    With a time window, a session or a user, and no run, it reports on every run that has it.
    """
    from agentwatch.analysis.survey import Survey
    from agentwatch.store.query.extent import Extent
    from agentwatch.ui import output
    from agentwatch.ui.report import terminal

    if html is not None and as_json:
        raise click.UsageError("choose one of --html and --json")
    incident = one_incident(named, incident)
    if incident is not None and (run, call) != (None, None):
        raise click.UsageError("give an INCIDENT, or else --call or --run")
    silent = html is not None or not sys.stdout.isatty()  # else the report is its own progress
    with reading(layout) as reader, Meter(silent and sys.stderr.isatty()) as progress:
        party = Party.of(session, user)
        runs, extent = [run], Extent(None, since, until, party)
        if incident is not None:
            found = reader.find_incident(incident)
            runs, extent = [found.run], Extent(found.id, since, until, party)
            call = None if found.run else found.call_uid
        elif (extent.is_window or any(party)) and (run, call) == (None, None):
            runs = [*runs_during(reader, since, until, party)]
        if html is not None and runs[1:]:
            raise click.UsageError(f"{len(runs)} runs match; give --html one, with --run")
        for place, each in enumerate(runs):
            survey = Survey(reader, each, call, progress, extent)
            if html is not None:
                from agentwatch.ui.report import page

                _write(html, page.render(survey), layout)
            elif as_json:
                for record in survey.records():
                    print(json.dumps(record))
            else:
                print(end="\n\n" if place else "")
                terminal.show(output.console(), survey, None if everything else terminal.SHOWN)


def _write(path: str, page: str, layout: Layout) -> None:
    if os.path.realpath(path).startswith(layout.store):
        raise AgentwatchError(f"{path} belongs to the store; give --html another file")
    try:
        with sudo.as_caller(), open(path, "w", encoding="utf-8") as file:
            file.write(page)
    except OSError as error:
        raise AgentwatchError(f"cannot write {path}: {error.strerror}") from None
