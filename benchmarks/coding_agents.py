"""A real coding agent's session, and the time from one of its shell commands to the next.

Claude Code's session also runs in the other sandboxes.
"""

import itertools
import os
import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import bench, sandboxes
from benchmarks.bench import Figures
from tests.support.coding_agents import HEADLESS, UID, Desk, shell_use
from tests.support.installation import Installation
from tests.support.scripted_models import TASK

COMMANDS = 10
STARTS = {
    **{name: HEADLESS[name] for name in ("claude", "codex", "gemini", "opencode")},
    "codex in its sandbox": ("codex", "exec", "--sandbox", "workspace-write", TASK),
}
# sandbox-runtime has a loopback of its own, so the model is reached through its proxy.
_PROXY_EVEN_LOOPBACK = ("env", "-u", "NO_PROXY", "-u", "no_proxy")


def _session(desk: Desk, aw: Installation | None, start: tuple[str, ...], *around: str) -> Figures:
    """The model answers at once, so the time between its turns is the agent's."""
    script = [shell_use(start[0], f"c{n}", f"/bin/echo said $(({n}+1))") for n in range(COMMANDS)]
    bench.await_no_hooks()
    began = time.perf_counter()
    results = desk.play(aw, script, *around, *start)
    seconds = time.perf_counter() - began
    for number in range(COMMANDS):
        assert f"said {number + 1}" in results[f"c{number}"], results[f"c{number}"]
    if aw:
        bench.note_hooks()
        assert len(aw.calls(outcome="returned")) == len(script)
    times = [desk.model.times[use.id] for use in script]
    between = statistics.median(b - a for a, b in itertools.pairwise(times))
    return {"session, s": seconds, "a command, ms": between * 1000}


def _sandboxes(desk: Desk) -> dict[str, sandboxes.Sandbox]:
    """Claude Code may write to its own files, as under its built-in policy."""
    own, temporary = desk.home / ".claude", Path(f"/tmp/bench{os.getpid()}")
    temporary.mkdir()
    os.chown(temporary, UID, UID)  # so the desk removes it
    desk.env |= dict.fromkeys(("TMPDIR", "CLAUDE_CODE_TMPDIR"), str(temporary))
    writable, model = [own, own.with_suffix(".json"), temporary], desk.model.url.split("//")[1]
    return sandboxes.configure(desk.folder, desk.home, desk.project, writable, [model])


def measure(rounds: int = 6, others: int = 1) -> dict[str, Any]:
    """`others` is the number of rounds of each agent but Claude Code."""
    figures: dict[str, Any] = {}
    with bench.installation() as aw, Desk() as desk:
        confining = _sandboxes(desk)
        for name, start in STARTS.items() if others else [("claude", STARTS["claude"])]:
            contenders = {
                "alone": partial(_session, desk, None, start),
                "in a run": partial(_session, desk, aw, start),
            }
            for each, sandbox in confining.items() if name == "claude" else ():
                take = partial(_session, desk, None, start, *sandbox.start, *_PROXY_EVEN_LOOPBACK)
                try:
                    take()
                    contenders[each] = take
                except AssertionError as error:
                    figures[f"claude fails in {each}"] = str(error)[:200]
            turns = rounds if name == "claude" else others
            figures[name] = bench.in_turns(turns, contenders, "alone")
    return figures | sandboxes.notes(confining)
