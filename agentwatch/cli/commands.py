"""All commands, by click. A command's module is imported only when it is asked for."""

import importlib
import os
import sys

import click

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert

# Each command, and the module in this package that defines it under the same name.
_MODULES = {
    "actions": "reading.query",
    "approvals": "operating.approvals",
    "attach": "running.attach",
    "call": "running.call",
    "calls": "reading.query",
    "changes": "undoing.changes",
    "checkpoint": "reading.evidence",
    "compare": "reading.compare",
    "daemon": "operating.daemon",
    "demo": "running.demo",
    "destinations": "reading.destinations",
    "detach": "running.attach",
    "diff": "undoing.diff",
    "doctor": "operating.doctor",
    "drill": "policies.drill",
    "events": "reading.query",
    "export": "reading.evidence",
    "gateway": "running.gateway",
    "hook": "running.hook",
    "incidents": "reading.incidents",
    "mcp": "running.mcp",
    "metrics": "reading.ship",
    "oci-hook": "running.attach",
    "policy": "policies.policy",
    "provenance": "reading.provenance",
    "prune": "reading.evidence",
    "replay": "operating.watch",
    "report": "reading.report",
    "run": "running.run",
    "runs": "reading.query",
    "ship": "reading.ship",
    "status": "operating.daemon",
    "stop": "operating.stopping",
    "tools": "reading.tools",
    "undo": "undoing.undo",
    "unload": "operating.stopping",
    "verify": "reading.evidence",
    "watch": "operating.watch",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"agentwatch.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--state-dir", metavar="DIR", help="The installation to use [AGENTWATCH_STATE_DIR].")
@click.version_option(package_name="agentwatch", prog_name="agentwatch")
@click.pass_context
def cli(ctx: click.Context, state_dir: str | None) -> None:
    """Tie an agent's actions to its tool calls, stop breaches, and keep the record."""
    ctx.obj = Layout(state_dir)


def dispatch() -> None:
    try:
        cli(prog_name="agentwatch")
    except AgentwatchError as error:
        lines = "\n".join(inert(line) for line in str(error).split("\n"))
        print(f"agentwatch: {lines}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
