"""The `agentwatch` command."""

import sys

from agentwatch.cli import shortcut


def main() -> None:
    shortcut.take(sys.argv[1:])
    from agentwatch.cli import commands

    commands.dispatch()


def __getattr__(name: str) -> object:
    if name != "cli":
        raise AttributeError(name)
    from agentwatch.cli import commands

    return commands.cli
