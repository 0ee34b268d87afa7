"""What the commands on the store share: getting at its files, and the query options."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.records import times
from agentwatch.store import database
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


def converted(convert: Callable[[str], _Value]) -> Callable[[Any, Any, str | None], _Value | None]:
    """An option's callback that reports what `convert` refuses as bad usage."""

    def callback(context: Any, parameter: Any, text: str | None) -> _Value | None:
        try:
            return None if text is None else convert(text)
        except AgentwatchError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def filter_options(command: _Command) -> _Command:
    """The options that become `Reader` filters of the same names."""
    moment = converted(times.parse)
    options = [
        click.option("--run", metavar="RUN", help="An id, a unique prefix, a name or `last`."),
        click.option("--call", metavar="ID", help="A call's id or uid."),
        click.option("--tool", metavar="NAME", help="Only this tool's."),
        click.option("--breaches", is_flag=True, help="Only where something was breached."),
        click.option(
            "--since", metavar="TIME", callback=moment, help="RFC 3339, or an age such as 10m."
        ),
        click.option("--until", metavar="TIME", callback=moment, help="As --since."),
    ]
    for option in reversed(options):
        command = option(command)
    return command
