"""Tells a run's warden that a call begins or ends, so that each write goes to the right call."""

import contextlib

from agentwatch.core import wire
from agentwatch.core.errors import DaemonDown
from agentwatch.core.layout import Layout
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel.engine import Engine

# After that the call goes on. The run's next change still waits until the warden is done.
_PATIENCE = 20.0


def tell_warden(
    layout: Layout, engine: Engine, run: LiveRun, ended: int | None = None, always: bool = False
) -> None:
    """Returns once it has looked at the files that the run has been writing, if there are any."""
    if not engine.pending or not (always or engine.pending[run.slot].unsettled):
        return
    with (
        contextlib.suppress(DaemonDown, OSError),
        wire.connect(layout.keeper_socket(run.id)) as warden,
    ):
        warden.settimeout(_PATIENCE)
        with run.lock:  # once connected, as the warden takes news in that order
            calls = [call.no for call in run.open.values() if call.granted and call.no != ended]
            claims = [each.claim for each in run.windows if not each.ended]
        wire.send(warden, {"open": calls, "ended": ended, "claims": claims})
        wire.receive(warden)
