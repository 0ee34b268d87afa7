"""What the commands on the store share: getting at its files, and the query options."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from agentwatch.cli.support import party_names
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.party import NOBODY, Party
from agentwatch.core.text import inert
from agentwatch.records import outcomes, quoting, times
from agentwatch.store import database
from agentwatch.store.query.bundled import BundleLayout
from agentwatch.store.query.reader import Reader

_Value = TypeVar("_Value")
_Command = TypeVar("_Command", bound=Callable[..., Any])


def ensure_access(*paths: str, write: bool = False) -> None:
    """Go through sudo if one of these files is there, or may be, but is closed to this user."""
    if os.geteuid() != 0 and any(_is_closed(path, write) for path in paths):
        from agentwatch.cli.support.sudo import ensure_root

        ensure_root()


def _is_closed(path: str, write: bool) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return not os.access(path, os.R_OK | (os.W_OK if write else 0))


def ensure_readable(layout: Layout) -> None:
    ensure_access(layout.store, layout.store + "-wal", layout.store + "-shm")


@contextmanager
def reading(layout: Layout) -> Iterator[Reader]:
    """The installation's store, through sudo if need be."""
    ensure_readable(layout)
    with database.explained(layout.store), Reader(layout) as reader:
        yield reader


def _use_bundle(context: click.Context, parameter: object, path: str | None) -> None:
    if path is None:
        return
    from agentwatch.cli.support.meter import Meter
    from agentwatch.store.evidence import bundle
    from agentwatch.store.evidence.verify import Broken

    try:
        with Meter() as meter:
            bundle.verify_bundle(path, None, progress=meter)
    except Broken as broken:
        click.echo(inert(f"agentwatch: {path} does not verify: {broken}"), err=True)
        context.exit(1)
    context.obj = BundleLayout(path)


# With it, the command's `Layout` is the bundle's.
bundle_option = click.option(
    "--bundle",
    metavar="FILE",
    callback=_use_bundle,
    expose_value=False,
    help="Read this bundle in place of the store. It needs no root.",
)


def note_unknown_tool(reader: Reader, tool: str | None) -> None:
    """For a command that has found nothing."""
    if tool is not None and (near := reader.tools_like(tool)) != [tool]:
        hint = f"; the nearest is {quoting.name(near[0])}" if near else ""
        click.echo(f"agentwatch: no tool is named {quoting.name(tool)}{hint}", err=True)


def note_losses(reader: Reader, run: str | None) -> None:
    """For a command that shows what a run did, and not the run's own record."""
    if run is not None and (loss := outcomes.loss(found := reader.find_run(run))):
        click.echo(
            inert(f"agentwatch: the record of run {found.id} is incomplete: {loss}"), err=True
        )


def one_incident(named: str | None, option: str | None) -> str | None:
    """An incident may be given as an argument or with --incident."""
    if named is not None and option is not None:
        raise click.UsageError("give the incident once")
    return option if named is None else named


def note_empty_window(since: int | None, until: int | None) -> None:
    if since is not None and until is not None and since > until:
        ends = times.to_the_second(times.show(since)), times.to_the_second(times.show(until))
        click.echo("agentwatch: --since {} is after --until {}".format(*ends), err=True)


def runs_during(
    reader: Reader, since: int | None, until: int | None, party: Party = NOBODY
) -> list[str]:
    """The ids of the runs that overlap the window. If there is none, the command exits 1."""
    found = [
        run.id
        for run in reader.runs(since=since, until=until, session=party.session, user=party.user)
    ]
    if not found and any(party):
        click.echo(
            "agentwatch: no such run has that session or user; see `agentwatch calls`", err=True
        )
        sys.exit(1)
    if not found:
        note_empty_window(since, until)
        click.echo("agentwatch: no run lies in that time; see `agentwatch runs`", err=True)
        sys.exit(1)
    return found


def converted(convert: Callable[[str], _Value]) -> Callable[[Any, Any, str | None], _Value | None]:
    """An option's callback that reports what `convert` refuses as bad usage."""

    def callback(context: Any, parameter: Any, text: str | None) -> _Value | None:
        try:
            return None if text is None else convert(text)
        except AgentwatchError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def only_one(context: object, parameter: object, given: tuple[str, ...]) -> str | None:
    if len(set(given)) > 1:
        raise click.BadParameter(f"it takes one value, and was given {len(given)}")
    return given[0] if given else None


def single_option(name: str, metavar: str, purpose: str) -> Callable[[_Command], _Command]:
    """An option that may not repeat. Otherwise all but the last would be dropped in silence."""
    return click.option(name, metavar=metavar, help=purpose, multiple=True, callback=only_one)


def incident_option(command: _Command) -> _Command:
    purpose = "Only what belongs to this incident: an id, or `last`."
    return single_option("--incident", "ID", purpose)(command)


def party_filters(command: _Command) -> _Command:
    def option(flag: str, metavar: str, purpose: str) -> Callable[[_Command], _Command]:
        def one_name(
            context: click.Context, flag: click.Parameter, given: tuple[str, ...]
        ) -> str | None:
            return party_names.checked(context, flag, only_one(context, flag, given))

        return click.option(flag, metavar=metavar, help=purpose, multiple=True, callback=one_name)

    session = option("--session", "ID", "Only this session's.")
    return session(option("--user", "NAME", "Only what was done for this user.")(command))


def window_options(command: _Command, start: str = "since") -> _Command:
    """`start` names the parameter that gets --since."""
    since = click.option(
        "--since",
        start,
        metavar="TIME",
        callback=converted(times.parse),
        help="RFC 3339, a date, a time of today in UTC, or an age such as 10m.",
    )
    until = click.option(
        "--until",
        metavar="TIME",
        callback=converted(times.parse_end),
        help="As --since. It takes in the whole day, minute or second.",
    )
    return since(until(command))


def filter_options(command: _Command) -> _Command:
    """The options that become `Reader` filters of the same names."""
    run = single_option("--run", "RUN", "An id, a unique prefix, a name or `last`.")
    return run(filter_options_but_run(command))


def filter_options_but_run(command: _Command) -> _Command:
    options: list[Callable[[_Command], _Command]] = [
        single_option("--call", "ID", "A call's id or uid."),
        single_option("--tool", "NAME", "Only this tool's."),
        party_filters,
        incident_option,
        click.option("--breaches", is_flag=True, help="Only where something was breached."),
        window_options,
    ]
    for option in reversed(options):
        command = option(command)
    return command
