"""What keeping changes costs, under the default policy: milliseconds, and the bytes kept."""

import random
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import bench
from benchmarks.bench import Figures
from tests.support.installation import Installation

_TIMED = """
import contextlib, os, subprocess, sys, time
if 'AGENTWATCH_RUN' in os.environ:
    import agentwatch
    call = agentwatch.tool_call('t', {})
else:
    call = contextlib.nullcontext()
start = time.perf_counter()
with call:
    subprocess.run(['sh', '-c', sys.argv[1]], check=True)
    command = time.perf_counter() - start
print(command * 1000, (time.perf_counter() - start) * 1000)
"""
_WORK = {
    "cp -r": "cp -r tree copy",
    "rm -rf": "rm -rf old",
    "cp -r, then rm -rf of the copy": "cp -r tree copy && rm -rf copy",
    "append to 1 GB": "echo more >> large",
}


def _fill(tree: Path, files: int, size: int) -> None:
    """Folders of 50 files, of different contents and of up to twice that size."""
    chance = random.Random(1)
    for number in range(files):
        folder = tree / f"d{number // 1000}/d{number // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"f{number}").write_bytes(chance.randbytes(size and chance.randrange(2 * size)))


def _kept_bytes(aw: Installation) -> int:
    counted = subprocess.run(["du", "-sb", aw.layout.undo], capture_output=True).stdout.split()
    return int(counted[0]) if counted else 0


def _timed(aw: Installation, script: str, in_a_run: bool) -> Figures:
    """The command, and the call around it, whose end hashes what was written."""
    for name in ("copy", "old"):
        shutil.rmtree(aw.work / name, ignore_errors=True)
    subprocess.run(["cp", "-r", "tree", "old"], cwd=aw.work, check=True)
    kept, command = _kept_bytes(aw), [*bench.agent(aw, _TIMED), script]
    if not in_a_run:
        bench.await_no_hooks()
        return _times(subprocess.check_output(command, cwd=aw.work, text=True))
    printed = aw.run(None, *command, check=True).stdout
    bench.note_hooks()
    aw.ask("take_in")  # or the daemon would hash its shelf beside whoever comes next
    return _times(printed) | {"kB kept": (_kept_bytes(aw) - kept) / 1000}


def _times(printed: str) -> Figures:
    return dict(zip(("command", "call"), map(float, printed.split()), strict=True))


def _start(aw: Installation, folder: Path) -> Figures:
    start = time.perf_counter()
    aw.run(None, "true", cwd=folder, check=True)
    return {"run -- true": (time.perf_counter() - start) * 1000}


def measure(files: int = 5000, crowd: int = 300_000, rounds: int = 7) -> dict[str, Any]:
    with bench.installation() as aw:
        _fill(aw.work / "tree", files, 4096)
        with (aw.work / "large").open("wb") as large:
            large.writelines(bytes(1 << 20) for _ in range(1024))
        figures = {}
        for name, script in _WORK.items():
            places = {"alone": False, "in a run": True}
            ways = {place: partial(_timed, aw, script, inside) for place, inside in places.items()}
            figures[name] = bench.in_turns(rounds, ways, "alone")
        _fill(aw.folder / "crowded", crowd, 0)
        (aw.folder / "empty").mkdir()
        starts = {name: partial(_start, aw, aw.folder / name) for name in ("empty", "crowded")}
        return figures | bench.in_turns(3 * rounds, starts)
