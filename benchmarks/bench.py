"""What the benchmarks share: an installation, and contenders that take turns."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from tests.support.installation import Installation

Figures = dict[str, float]


@contextlib.contextmanager
def installation(start: bool = True, program: str | None = None) -> Iterator[Installation]:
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
    rounds: int, contenders: Mapping[str, Callable[[], Figures]]
) -> dict[str, dict[str, Figures]]:
    """The median and range of each contender's figures. A first round warms up and is left out."""
    taken: dict[str, list[Figures]] = {name: [] for name in contenders}
    names = list(contenders)
    for turn in range(rounds + 1):
        start = turn % len(names)  # no contender always follows the same one
        for name in names[start:] + names[:start]:
            taken[name].append(contenders[name]())
    return {
        name: {key: spread([each[key] for each in figures[1:]]) for key in figures[0]}
        for name, figures in taken.items()
    }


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
