"""Finds a forbidden file in the result of a tool that the kernel took for the orchestrator.

The gate saw only the folder that a search names, and a path may have become a symlink since.
"""

import contextlib
import os
from collections.abc import Iterator

from agentwatch.core.paths import beneath
from agentwatch.daemon.state.live import LiveCall, LiveRun

_SHORTEST_LINE = 12  # a shorter one could be in any file


def find(run: LiveRun, call: LiveCall, result: object) -> tuple[str, str | None] | None:
    """A file that the call may not read, and that shows in its result. Also the rule."""
    window = next((each for each in run.windows if each.claim.call == call.no), None)
    if not window or not window.forbidden or not run.view:
        return None
    text = "\n".join(_texts(result))
    lines = {line.strip().removeprefix("File: ").partition(":")[0] for line in text.splitlines()}
    for path, rule in list(window.forbidden.items()):
        roots = [root for root in window.reach.reads if beneath(path, root)]
        starts = (*roots, run.machine["cwd"]) if roots else ()
        if roots and lines & {path, *(os.path.relpath(path, start) for start in starts)}:
            return path, rule
        with contextlib.suppress(OSError):
            held = [line.strip() for line in run.view.read(path).splitlines()]
            telling = [line for line in held if len(line) >= _SHORTEST_LINE]
            # A template may share some lines with it, as `.env.example` does.
            if not roots and telling and all(line in text for line in telling):
                return path, rule
    return None


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
