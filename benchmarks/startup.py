"""Milliseconds to start `true` confined, beside `python -c pass`."""

import sys
import time
from functools import partial
from typing import Any

from benchmarks import bench, sandboxes
from benchmarks.bench import Figures
from tests.support.installation import Installation


def _timed(aw: Installation, *command: str) -> Figures:
    time.sleep(0.1)  # for a daemon to tidy up after the last one
    began = time.perf_counter()
    bench.output(command, cwd=aw.work, env=aw.env)
    return {"ms": (time.perf_counter() - began) * 1000}


def measure(rounds: int = 12) -> dict[str, Any]:
    with bench.installation() as up, bench.installation(start=False) as down:
        others = sandboxes.around(up)
        contenders = {
            "python -c pass": partial(_timed, up, sys.executable, "-c", "pass"),
            "with a daemon up": partial(_timed, up, up.program, "run", "--", "true"),
            "with none": partial(_timed, down, down.program, "run", "--", "true"),
            **{name: partial(_timed, up, *each.start, "true") for name, each in others.items()},
        }
        return bench.in_turns(rounds, contenders, "python -c pass") | sandboxes.notes(others)
