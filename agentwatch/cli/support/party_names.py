"""The flags that name a session or a user."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from agentwatch.core.party import MAX_NAME

_Command = TypeVar("_Command", bound=Callable[..., Any])


def party_option(flag: str, help: str) -> Callable[[_Command], _Command]:
    metavar = "ID" if flag == "--session" else "NAME"
    return click.option(flag, metavar=metavar, callback=checked, help=help)


def checked(_context: click.Context, _flag: click.Parameter, name: str | None) -> str | None:
    # An empty one is mostly a variable that was not set.
    if name is not None and not 0 < len(name) <= MAX_NAME:
        raise click.BadParameter(f"it must have 1 to {MAX_NAME} characters, not {len(name)}")
    return name
