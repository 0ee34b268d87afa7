"""Whether unloading the kernel's part would discard anything. It needs no daemon and no store."""

import os

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.daemon.state import saved


def only_in_kernel(layout: Layout) -> str | None:
    """What would be discarded, in words.

    A run's file goes only once its end is stored, and that follows all of its events.
    """
    if not os.path.ismount(layout.pins):
        return None
    try:
        runs = [each["id"] for each in saved.saved_runs(layout)]
    except (OSError, AgentwatchError) as error:
        return f"events of runs that cannot be listed ({error})"
    return f"events of run{'s' if runs[1:] else ''} {', '.join(runs)}" if runs else None
