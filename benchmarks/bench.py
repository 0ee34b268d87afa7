"""What the benchmarks share: an installation, and contenders that take turns."""

import compileall
import contextlib
import itertools
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from agentwatch.core.layout import PACKAGE
from tests.support.installation import Installation

Figures = dict[str, float]

_last_run = 0.0


@contextlib.contextmanager
def installation(start: bool = True, program: str | None = None) -> Iterator[Installation]:
    compileall.compile_dir(PACKAGE, quiet=1)  # as an install does, and a checkout may not have
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        made = Installation(Path(folder), program)
        made.work = made.folder / "work"
        made.work.mkdir()
        try:
            yield made.start() if start else made
        finally:
            made.close()


def agent(aw: Installation, source: str) -> list[str]:
    """On an interpreter of its own, as agents are: this checkout would add 170 Landlock rules."""
    return [os.path.realpath(sys.executable), aw.script(source)[1]]


def in_turns(
    rounds: int,
    contenders: Mapping[str, Callable[[], Figures]],
    against: str | None = None,
    seldom: Collection[str] = (),
) -> dict[str, dict[str, Any]]:
    """The median and range of each contender's figures. A first round warms up and is left out.

    With `against`, each figure also gets its ratio to that contender's of the same round. Those
    named in `seldom` sit out the warm-up and every other round.
    """
    taken: dict[str, dict[int, Figures]] = {name: {} for name in contenders}
    for turn in range(rounds + 1):
        names = [name for name in contenders if turn % 2 or name not in seldom]
        for name in random.Random(turn).sample(names, len(names)):  # none always follows another
            figures = contenders[name]()
            if turn:
                taken[name][turn] = figures
    found: dict[str, dict[str, Any]] = {name: {} for name in contenders}
    for name, turns in taken.items():
        for key in turns[1]:
            found[name][key] = spread([each[key] for each in turns.values()])
            if against not in (None, name) and key in taken[against][1]:
                ratios = [each[key] / taken[against][turn][key] for turn, each in turns.items()]
                found[name][f"{key}, ratio"] = in_words(ratios)
    return found


def in_words(ratios: Sequence[float]) -> str:
    typical, interval = paired(ratios)
    sure = "95%: {:.3f} to {:.3f}".format(*interval) if interval else "too few for an interval"
    return f"{typical:.3f} ({sure}; {len(ratios)} rounds)"


def paired(ratios: Sequence[float]) -> tuple[float, tuple[float, float] | None]:
    """The Hodges-Lehmann estimate, and Wilcoxon's 95% interval, which takes six rounds or more.

    Both go by rank, so a round that something else disturbed moves them little.
    """
    pairs = itertools.combinations_with_replacement(ratios, 2)
    means = sorted(math.sqrt(a * b) for a, b in pairs)
    ways = [1] + [0] * len(means)  # to reach each sum of ranks
    for rank in range(1, len(ratios) + 1):
        ways = [here + there for here, there in zip(ways, [0] * rank + ways, strict=False)]
    outside = sum(below <= 0.025 * 2 ** len(ratios) for below in itertools.accumulate(ways))
    return statistics.median(means), (means[outside - 1], means[-outside]) if outside else None


def spread(values: list[float]) -> Figures:
    figures = {"median": statistics.median(values), "min": min(values), "max": max(values)}
    return {name: round(value, 3) for name, value in figures.items()}


def cpu_seconds(pid: int) -> float:
    """Of all its threads, those that have ended too."""
    return time.clock_gettime(~pid << 3 | 2)  # the kernel's encoding of a process's CPU clock


def wardens(supervisor: int) -> list[int]:
    """The run's warden, if it has one."""
    children = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split()
    return [int(pid) for pid in children if Path(f"/proc/{pid}/comm").read_text() == "aw-warden\n"]


def compiled(name: str, folder: Path) -> Path:
    program = folder / name
    subprocess.run(["cc", "-O2", "-o", program, Path(__file__).with_name(f"{name}.c")], check=True)
    return program


def output(command: Sequence[object], **options: Any) -> str:
    done = subprocess.run(list(map(str, command)), text=True, capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def note_hooks() -> None:
    """A run has just ended."""
    global _last_run
    _last_run = time.monotonic()


def await_no_hooks() -> None:
    """They go half a second after the last run, and till then slow every process a little."""
    time.sleep(max(0.0, _last_run + 0.8 - time.monotonic()))
