"""Milliseconds from one shell command of a real coding agent to the next, alone and in a run."""

import itertools
import statistics
from collections.abc import Callable
from typing import Any

from benchmarks import bench
from benchmarks.bench import Figures
from tests.support.coding_agents import HEADLESS, Desk, shell_use
from tests.support.installation import Installation
from tests.support.scripted_models import TASK

COMMANDS = 20
STARTS = {
    **{name: HEADLESS[name] for name in ("claude", "codex", "gemini", "opencode")},
    "codex in its sandbox": ("codex", "exec", "--sandbox", "workspace-write", TASK),
}


def _session(desk: Desk, aw: Installation | None, start: tuple[str, ...]) -> Callable[[], Figures]:
    """The model answers at once, so the time between its turns is the agent's."""
    script = [shell_use(start[0], f"c{n}", f"/bin/echo {n}") for n in range(COMMANDS + 1)]

    def take() -> Figures:
        desk.play(aw, script, *start)
        assert aw is None or len(aw.calls(outcome="returned")) == len(script)
        times = [desk.model.times[use.id] for use in script]
        return {"ms": statistics.median(b - a for a, b in itertools.pairwise(times)) * 1000}

    return take


def measure(rounds: int = 5) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    with bench.installation() as aw, Desk() as desk:
        for name, start in STARTS.items():
            contenders = {
                "alone": _session(desk, None, start),
                "in a run": _session(desk, aw, start),
            }
            taken = bench.in_turns(rounds, contenders)
            alone, watched = (taken[each]["ms"]["median"] for each in contenders)
            more = {"ms": round(watched - alone, 1), "ratio": round(watched / alone, 2)}
            figures[name] = {**taken, "added": more}
    return figures
