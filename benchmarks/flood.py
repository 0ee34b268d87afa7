"""Microseconds for a quiet run's calls, while eight processes open files as fast as they can."""

import json
import signal
import subprocess
from typing import Any

from benchmarks import bench
from benchmarks.bench import Figures
from tests.support import floods
from tests.support.installation import until

AGENT = """
import json, statistics, sys, time, agentwatch
for _ in sys.stdin:
    took = []
    for _ in range(int(sys.argv[1])):
        time.sleep(0.005)
        began = time.perf_counter()
        with agentwatch.tool_call("t", {}):
            open("agent.py").close()
        took.append((time.perf_counter() - began) * 1e6)
    figures = {"typical": statistics.median(took), "mean": statistics.mean(took)}
    print(json.dumps(figures), flush=True)
"""
_ENDLESS = 10**9


def measure(calls: int = 200, rounds: int = 7) -> dict[str, Any]:
    with bench.installation() as aw:
        folder = floods.prepare(aw.folder / "flooded")
        command = [floods.compiled(aw.folder), "8", str(_ENDLESS)]
        quiet = aw.spawn(*aw.run_args(floods.POLICY, *bench.agent(aw, AGENT), calls))

        def alone() -> Figures:
            print(file=quiet.stdin, flush=True)
            return dict(json.loads(quiet.stdout.readline()))

        def unwatched() -> Figures:
            contained = ["unshare", "--pid", "--kill-child", *command]
            with subprocess.Popen(contained, cwd=folder, stdin=subprocess.PIPE, text=True) as load:
                floods.begin_round(load)
                try:
                    return alone()
                finally:
                    load.kill()

        def watched() -> Figures:
            load = aw.spawn(*aw.run_args(floods.POLICY, *command), cwd=folder)
            floods.begin_round(load)
            until(lambda: aw.ask("status")["ring_bytes"] > 1 << 20, "the flood")
            try:
                return alone()
            finally:
                load.send_signal(signal.SIGTERM)
                load.communicate()

        contenders = {"alone": alone, "beside it, unwatched": unwatched, "beside it": watched}
        return bench.in_turns(rounds, contenders)
