"""`agentwatch watch` and `agentwatch replay`."""

import os
import sys
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial

import click

from agentwatch.cli.support import operator_name, sudo
from agentwatch.cli.support.store_access import (
    bundle_option,
    ensure_access,
    ensure_readable,
    incident_option,
    one_incident,
    party_filters,
    reading,
    runs_during,
    single_option,
    window_options,
)
from agentwatch.core.layout import Layout
from agentwatch.core.party import Party
from agentwatch.store import database

_loading = click.option("--loading", is_flag=True, help="Show library loading too.")


@click.command()
@single_option("--run", "RUN", "Only this run: an id, a prefix, a name or `last`.")
@party_filters
@_loading
@click.pass_obj
def watch(
    layout: Layout, run: str | None, session: str | None, user: str | None, loading: bool
) -> None:
    """Follow runs and calls live; approve, reject and stop. Piped, it prints plain lines."""
    from agentwatch.analysis.first_uses import FirstUses
    from agentwatch.ui import timeline
    from agentwatch.ui.feeds.follower import Live
    from agentwatch.ui.screen.control import Control

    ensure_readable(layout)
    ensure_access(layout.operator_socket, write=True)
    if not os.path.exists(layout.root) and not os.access(os.path.dirname(layout.root), os.W_OK):
        sudo.ensure_root()  # root will make it, closed to us, while we watch
    with (
        database.explained(layout.store),
        closing(Live(layout, run, FirstUses(), Party.of(session, user))) as live,
    ):
        control = Control(layout, operator_name.who())
        if not _interactive():
            waiting = partial(control.waiting_actions, live.run)
            with suppress(KeyboardInterrupt):
                _print(timeline.follow(live, waiting, loading=loading), flush=True)
            return
        from agentwatch.ui.screen.watch_app import WatchApp

        app = WatchApp(live, control)
        app.choices.loading = loading
        app.run()
    sys.exit(app.return_code)


@click.command()
@click.argument("named", metavar="[INCIDENT]", required=False)
@single_option("--call", "ID", "A call's id or uid.")
@single_option("--run", "RUN", "A whole run, or the run to find --call in.")
@party_filters
@incident_option
@window_options
@bundle_option
@click.option(
    "--before",
    type=click.IntRange(0, 1000),
    default=5,
    show_default=True,
    metavar="N",
    help="How many of the calls that led up to it.",
)
@click.option(
    "--after",
    type=click.IntRange(0, 1000),
    default=0,
    metavar="N",
    help="How many of the calls that came next.",
)
@click.option("--paused", is_flag=True, help="Start paused.")
@_loading
@click.pass_obj
def replay(
    layout: Layout,
    named: str | None,
    call: str | None,
    run: str | None,
    session: str | None,
    user: str | None,
    incident: str | None,
    since: int | None,
    until: int | None,
    before: int,
    after: int,
    paused: bool,
    loading: bool,
) -> None:
    """Play back an INCIDENT (its id, or `last`), a call, a run, a session or a time window.

    Piped, it prints a timeline.
    """
    from agentwatch.ui import timeline
    from agentwatch.ui.feeds import excerpt

    incident, has_owner = one_incident(named, incident), (call, run) != (None, None)
    party = Party.of(session, user)
    is_narrowed = any(party) or (since, until) != (None, None)
    if has_owner if incident is not None else not (has_owner or is_narrowed):
        raise click.UsageError(
            "give an INCIDENT, or else --call, --run, --session, --user, --since or --until"
        )
    with reading(layout) as reader:
        reader.party = party
        if incident is not None:
            chosen = excerpt.of_incident(reader, incident, before, after)
        elif call is not None:
            chosen = excerpt.of_call(reader, reader.find_call(call, run), before, after)
        else:
            names = runs_during(reader, since, until, party) if run is None else [run]
            chosen = excerpt.of_every_run(reader) if names[1:] else excerpt.of_run(reader, names[0])
        chosen.since, chosen.until = since, until
        if not _interactive():
            _print([chosen.title])
            _print(timeline.lines(chosen.steps(), loading=loading))
            if chosen.goes_on:
                sys.stdout.flush()
                click.echo("agentwatch: more calls came next; --after N shows them", err=True)
            return
        from agentwatch.ui.screen.replay_app import ReplayApp

        app = ReplayApp(chosen, paused=paused)
        app.choices.loading = loading
        app.run()
    sys.exit(app.return_code)


def _interactive() -> bool:
    """Textual draws on stderr, so that must be the terminal too."""
    return all(map(os.isatty, (0, 1, 2))) and os.environ.get("TERM") != "dumb"


def _print(lines: Iterable[str], *, flush: bool = False) -> None:
    from agentwatch.ui import output

    file = output.console().file
    for line in lines:
        print(line, file=file, flush=flush)
