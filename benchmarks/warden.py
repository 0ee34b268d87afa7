"""What the warden costs: microseconds for a read and a change, EINTRs, and megabytes.

AGENTWATCH_BENCH_OTHER names the `agentwatch` of another release, which then takes turns too.
"""

import contextlib
import json
import os
import re
import subprocess
import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import bench
from benchmarks.bench import Figures
from tests.support.installation import AGENTWATCH, Installation

_IN_A_CALL = """
import subprocess, sys, agentwatch
with agentwatch.tool_call('t', {}): subprocess.run(sys.argv[1:])
input()
"""
_READ = {"allow": {"read": ["./project"]}}
_NARROW = {"extends": ["builtin:python"], "every_tool": {"allow": {"exec": ["/"]}}}
_POLICIES = {
    "granted everywhere": {**_NARROW, "everywhere": _READ, "tools": {"t": {}}},
    "default policy": {"extends": ["builtin:default"]},
    "granted to one tool": {**_NARROW, "tools": {"t": _READ}},
}


def _in_a_call(aw: Installation, policy: str, *command: object) -> tuple[list[float], Figures]:
    """What the command printed, and the peak size of the run's warden."""
    time.sleep(0.7)  # the other release's hooks go half a second after its last run
    text = json.dumps({"version": 1, **_POLICIES[policy]})
    run = aw.spawn(*aw.run_args(text, *bench.agent(aw, _IN_A_CALL), *command))
    printed = run.stdout.readline()
    size = {}
    for warden in bench.wardens(run.pid):
        status = Path(f"/proc/{warden}/status").read_text()
        size["warden MB"] = int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1000
    run.communicate("\n")
    return list(map(float, printed.split())), size


def measure(count: int = 50_000, rounds: int = 9) -> dict[str, Any]:
    programs = {"this": AGENTWATCH, "other": os.environ.get("AGENTWATCH_BENCH_OTHER")}
    with contextlib.ExitStack() as stack:
        releases = {
            name: stack.enter_context(bench.installation(program=program))
            for name, program in programs.items()
            if program
        }
        work = releases["this"].work
        for aw in releases.values():
            aw.work = work
        for number in range(count):
            (work / f"project/d{number // 100}").mkdir(parents=True, exist_ok=True)
            (work / f"project/d{number // 100}/f{number}").touch()
        opens, changes = (bench.compiled(name, work) for name in ("opens", "changes"))

        def reads(aw: Installation, policy: str) -> Figures:
            (wall, _), size = _in_a_call(aw, policy, opens, work / "project", count)
            return {"wall": wall, **size}

        def changed(aw: Installation) -> Figures:
            (wall, _, _), size = _in_a_call(aw, "default policy", changes, 2000, 0)
            return {"wall": wall, **size}

        def interrupted() -> Figures:
            figures, _ = _in_a_call(releases["this"], "default policy", changes, 2000, 500)
            return {"EINTR a signal": figures[2] / figures[1], "a syscall": figures[2] / 6000}

        def bare() -> Figures:
            printed = subprocess.check_output([changes, "2000", "0"], cwd=work)
            return {"wall": float(printed.split()[0])}

        found = {}
        for policy in _POLICIES:
            contenders = {name: partial(reads, aw, policy) for name, aw in releases.items()}
            found[f"read, {policy}"] = bench.in_turns(rounds, contenders, [*releases][-1])
        contenders = {name: partial(changed, aw) for name, aw in releases.items()}
        contenders |= {"no run": bare, "at 500 Hz": interrupted}
        return found | {"change": bench.in_turns(min(rounds, 6), contenders)}
