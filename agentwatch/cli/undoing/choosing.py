"""What the three commands share: naming a run, a call and paths."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import click

from agentwatch.cli.support import operator
from agentwatch.cli.support.store_access import ensure_access, reading
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.paths import absolute
from agentwatch.undo.history import RunHistory

_RUNS_BACK = 100
_Command = TypeVar("_Command", bound=Callable[..., Any])


def choice_options(command: _Command) -> _Command:
    options = [
        click.option(
            "--run",
            metavar="RUN",
            help="An id, a unique prefix, a name, or the id of an undo. [default: the last run]",
        ),
        click.option("--call", metavar="ID", help="Only this call, by its id or uid."),
        click.option("--from", "since", metavar="ID", help="Only this call and all after it."),
        click.argument("paths", metavar="[PATH]...", nargs=-1),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@contextlib.contextmanager
def history_of(
    layout: Layout, run: str | None, call: str | None, since: str | None
) -> Iterator[RunHistory]:
    if call is not None and since is not None:
        raise click.UsageError("give --call or --from, not both")
    ensure_access(layout.undo, layout.undo + "/shelves")
    with contextlib.suppress(AgentwatchError, ConnectionError):
        operator.ask(layout, {"op": "flush", "timeout": 2})
    with reading(layout) as reader:
        yield RunHistory(layout, reader, run, since if call is None else call)


def earlier_run(history: RunHistory) -> str:
    """For someone who got the last run by default, and found nothing in it."""
    others = [run for run in history.reader.runs(last=_RUNS_BACK) if run.id != history.run.id]
    for run in reversed(others):
        if run.cwd == history.reader.find_run(history.run.id).cwd and any(
            history.reader.changes(run=run.id, last=1)
        ):
            return f"; an earlier run in that folder has changes, so try --run {run.id}"
    return ""


def resolved(paths: tuple[str, ...], history: RunHistory) -> tuple[str, ...]:
    """Each as it was typed, and with the symlinks in its folder followed."""
    if "" in paths:
        raise AgentwatchError("an empty PATH names no file")
    cwd = history.run.exact().cwd
    try:
        here = os.getcwd()
    except FileNotFoundError:  # the run may have deleted it
        here = cwd
    found: list[str] = []
    for path in (absolute(typed, here) for typed in paths):
        folder, name = os.path.split(path)
        found += (path, os.path.join(os.path.realpath(folder), name))
        if os.path.realpath(path) == cwd:
            found.append(cwd)
    return tuple(dict.fromkeys(found))
