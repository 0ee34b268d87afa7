"""`agentwatch watch` and `agentwatch replay`."""

import os
import pwd
import sys
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial

import click

from agentwatch.cli.support import sudo
from agentwatch.cli.support.store_access import ensure_access, ensure_readable, reading
from agentwatch.core.layout import Layout
from agentwatch.store import database

_loading = click.option("--loading", is_flag=True, help="Show library loading too.")


@click.command()
@click.option("--run", metavar="RUN", help="Only this run: an id, a prefix, a name or `last`.")
@_loading
@click.pass_obj
def watch(layout: Layout, run: str | None, loading: bool) -> None:
    """Follow runs and calls live; approve, reject and stop. Piped, it prints plain lines."""
    from agentwatch.ui import timeline
    from agentwatch.ui.feeds.follower import Live
    from agentwatch.ui.screen.control import Control

    ensure_readable(layout)
    ensure_access(layout.operator_socket, write=True)
    if not os.path.exists(layout.root) and not os.access(os.path.dirname(layout.root), os.W_OK):
        sudo.ensure_root()  # root will make it, closed to us, while we watch
    with database.explained(layout.store), closing(Live(layout, run)) as live:
        control = Control(layout, _operator())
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
@click.argument("incident", required=False)
@click.option("--call", metavar="ID", help="A call's id or uid.")
@click.option("--run", metavar="RUN", help="A whole run, or the run to find --call in.")
@click.option(
    "--before",
    type=click.IntRange(0, 1000),
    default=5,
    show_default=True,
    metavar="N",
    help="How many of the calls that led up to it.",
)
@click.option("--paused", is_flag=True, help="Start paused.")
@_loading
@click.pass_obj
def replay(
    layout: Layout,
    incident: str | None,
    call: str | None,
    run: str | None,
    before: int,
    paused: bool,
    loading: bool,
) -> None:
    """Play back an INCIDENT (its id, or `last`), a call or a run. Piped, it prints a timeline."""
    from agentwatch.ui import timeline
    from agentwatch.ui.feeds import excerpt

    if (incident is None) == (call is None and run is None):
        raise click.UsageError("give an INCIDENT, or else --call or --run")
    with reading(layout) as reader:
        if incident is not None:
            chosen = excerpt.of_incident(reader, incident, before)
        elif call is not None:
            chosen = excerpt.of_call(reader, reader.find_call(call, run), before)
        else:
            chosen = excerpt.of_run(reader, run or "")
        if not _interactive():
            _print([chosen.title])
            _print(timeline.lines(chosen.steps(), loading=loading))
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


def _operator() -> str:
    """Who approves: the person behind sudo, if there is one."""
    uid = sudo.caller().credentials.uid
    with suppress(KeyError):
        return (uid == 0 and os.environ.get("SUDO_USER")) or pwd.getpwuid(uid).pw_name
    return str(uid)
