"""Megabytes of the daemon and a run's warden, after some work and after ten times as much.

Both are resident sizes, so a page that they share counts twice. BPF maps are the kernel's, and are
left out. The supervisor, init and the spooler are forks of one process as the warden is, so what
each adds is the memory that it has to itself.
"""

import re
from pathlib import Path
from typing import Any

from benchmarks import bench

AGENT = """
import os, sys, agentwatch
for line in sys.stdin:
    for call in range(400):
        with agentwatch.tool_call("t", {"number": call}):
            os.makedirs(folder := f"step{line.strip()}/call{call}")
            with open(f"{folder}/file0", "w") as file:
                file.write(folder)
            for number in range(50):
                try:
                    os.close(os.open(f"{folder}/file{number}", os.O_RDONLY))
                except FileNotFoundError:
                    pass
    print(flush=True)
"""


def resident(pid: int, keys: str = "Rss") -> float:
    mappings = re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{pid}/smaps").read_text())
    own = "".join(mapping for mapping in mappings if "bpf-map" not in mapping)
    return round(sum(map(int, re.findall(rf"\n(?:{keys}): +(\d+)", own))) / 1024, 1)


def _sizes(daemon: int, supervisor: int) -> dict[str, float]:
    [warden] = bench.wardens(supervisor)
    sizes = {"daemon": resident(daemon), "warden": resident(warden)}
    sizes["both"] = round(sum(sizes.values()), 1)
    others = {"supervisor": supervisor}
    for child in Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split():
        if int(child) != warden:
            is_spooler = Path(f"/proc/{child}/comm").read_text() == "aw-spooler\n"
            others["spooler" if is_spooler else "init"] = int(child)
    return sizes | {f"{name} adds": resident(pid, r"Private_\w+") for name, pid in others.items()}


def measure(rounds: int = 3) -> dict[str, Any]:
    """In each round a long run makes 400 calls, and a short run comes and goes."""
    found = {}
    with bench.installation() as aw:
        run = aw.spawn(*aw.run_args(None, *bench.agent(aw, AGENT)), stderr=None)
        for done in range(1, 10 * rounds + 1):
            print(done, file=run.stdin, flush=True)
            assert run.stdout.readline()
            aw.run(None, "true", check=True)
            if done in (rounds, 10 * rounds):
                aw.ask("flush")
                what = f"{done * 400:,} calls, {aw.ask('status')['events']:,} events"
                found[what] = _sizes(aw.daemon.pid, run.pid)
        run.communicate()
    return found
