"""Tells a run's warden that a call begins or ends, so that each write goes to the right call."""

import contextlib

from agentwatch.core import wire
from agentwatch.core.errors import DaemonDown
from agentwatch.core.layout import Layout
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel.engine import Engine

# After that the call goes on. The run's next change still waits until the warden is done.
_PATIENCE = 20.0


def tell_warden(layout: Layout, engine: Engine, run: LiveRun, ended: int | None = None) -> None:
    """Returns once it has looked at the files that the run has been writing, if there are any."""
    if not engine.pending or not engine.pending[run.slot].unsettled:
        return
    calls = [call for call in list(run.open.values()) if call.granted and call.no != ended]
    news = {"open": [call.no for call in calls], "ended": ended}
    with (
        contextlib.suppress(DaemonDown, OSError),
        wire.connect(layout.keeper_socket(run.id)) as warden,
    ):
        warden.settimeout(_PATIENCE)
        wire.send(warden, news)
        wire.receive(warden)
