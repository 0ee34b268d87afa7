"""`agentwatch demo`."""

import os
import signal
import sys

import click

from agentwatch.cli.support import sudo
from agentwatch.core.layout import Layout


@click.command()
@click.pass_context
def demo(context: click.Context) -> None:
    """Watch a scripted agent make real breaches and wipe a folder, and see that undone.

    It works in a temporary folder, and leaves nothing behind. Choose a --state-dir to keep its
    record there.
    """
    sudo.ensure_root()
    from agentwatch.demo import show, stage
    from agentwatch.ui import output

    for number in signal.SIGTERM, signal.SIGHUP:  # so that these clear up too
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    chosen = context.find_root().params["state_dir"] or os.environ.get("AGENTWATCH_STATE_DIR")
    kept: Layout | None = context.obj if chosen else None
    with stage.performed(kept, sudo.caller().credentials) as performance:
        held = show.show(output.console(), performance, kept=kept is not None)
    sys.exit(0 if held else 1)
