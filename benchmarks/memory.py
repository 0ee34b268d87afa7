"""The daemon's resident megabytes, ring apart, after some work and after ten times as much."""

import re
from pathlib import Path
from typing import Any

from benchmarks import bench

POLICY = """
version: 1
extends: [builtin:python]
tools: {t: {allow: {read: [.]}}}
"""
AGENT = """
import os, sys, agentwatch
for call in range(400):
    with agentwatch.tool_call("t", {"number": call}):
        for number in range(50):
            try:
                os.open(f"run{sys.argv[1]}/call{call}/file{number}", os.O_RDONLY)
            except FileNotFoundError:
                pass
"""


def resident(pid: int) -> float:
    """The ring is the one mapping of more than 16 MiB of a BPF map."""
    total = 0
    for mapping in re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{pid}/smaps").read_text()):
        size, resident = (
            int(re.findall(rf"\n{key}: +(\d+)", mapping)[0]) for key in ("Size", "Rss")
        )
        total += 0 if "bpf-map" in mapping and size > 16 << 10 else resident
    return round(total / 1024, 1)


def measure(runs: int = 5) -> dict[str, Any]:
    found = {}
    with bench.installation() as aw:
        for done in range(1, 10 * runs + 1):
            aw.python(POLICY, AGENT, done, check=True)
            if done in (runs, 10 * runs):
                what = f"{done} runs, {done * 400:,} calls, {aw.ask('status')['events']:,} events"
                found[what] = resident(aw.daemon.pid)
    return found
