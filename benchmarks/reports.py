"""Seconds for `report`, `policy learn` and `provenance`, beside `export` of the same run."""

import time
from functools import partial
from typing import Any

from benchmarks import bench, projects
from benchmarks.bench import Figures
from tests.support.installation import Installation

_AGENT = """
import subprocess, sys, agentwatch
for command in sys.argv[1:]:
    with agentwatch.tool_call("shell", {"command": command}):
        subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE)
"""
_COMMANDS = {
    "export": ("export", "--run", "last"),
    "report": ("report",),
    "report --json": ("report", "--json"),
    "policy learn": ("policy", "learn", "--run", "last"),
    "provenance of a file": ("provenance", "c/out/all.so"),
    "provenance of a folder": ("provenance", "c/out"),
}


def record(aw: Installation) -> None:
    """A session that searches, builds and tests, with many small commands between."""
    work = {name: lay_out(aw.work) for name, lay_out in projects.WORK.items()}
    looks = [f"cat c/part{number % 10}.c | wc -l; ls tests" for number in range(30)]
    commands = [*work.values(), *looks, work["grep -r"], work["pytest"], "cp c/out/all.so ."]
    aw.run(None, *bench.agent(aw, _AGENT), *commands, check=True)


def _timed(aw: Installation, *words: str) -> Figures:
    with (aw.folder / "printed").open("w") as printed:
        began = time.perf_counter()
        aw.cli(*words, capture_output=False, stdout=printed, stderr=printed).check_returncode()
        return {"seconds": time.perf_counter() - began}


def measure(rounds: int = 6) -> dict[str, Any]:
    with bench.installation() as aw:
        record(aw)
        aw.env.pop("PYTHONUNBUFFERED", None)  # which would slow `export` alone
        contenders = {name: partial(_timed, aw, *words) for name, words in _COMMANDS.items()}
        return {"events": len(aw.events()), **bench.in_turns(rounds, contenders, "export")}
