"""Microseconds for one open and close of a distinct file: bare, watched and traced."""

import json
import resource
import shutil
import subprocess
import time
from functools import partial
from typing import Any

from benchmarks import bench, peers
from benchmarks.bench import Figures


def measure(count: int = 50_000, rounds: int = 9) -> dict[str, Any]:
    with bench.installation() as aw:
        files = aw.work / "project/source"
        for number in range(count):
            (files / f"d{number // 100}").mkdir(parents=True, exist_ok=True)
            (files / f"d{number // 100}/f{number}").touch()
        command = [str(bench.compiled("opens", aw.folder)), str(files), str(count)]

        def figures(printed: str, watcher_seconds: float = 0, seen: int = count) -> Figures:
            wall, cpu = map(float, printed.split())
            return {"wall": wall, "cpu": cpu + watcher_seconds * 1e6 / count, "seen": seen}

        def bare() -> Figures:
            return figures(subprocess.check_output(command, text=True))

        def after_idling() -> Figures:
            time.sleep(1)  # the hooks go half a second after the last run
            return bare()

        def watched(rules: int, everywhere: bool = True) -> Figures:
            others = [f"./project/other{number}/part" for number in range(rules - 1)]
            allow = {"exec": [command[0]], "read": [*others, "./project/source"]}
            policy = {"version": 1, "extends": ["builtin:python"], "tools": {"t": {"allow": allow}}}
            if everywhere:
                policy |= {"everywhere": {"allow": allow}, "tools": {"t": {}}}
            source = (
                "import subprocess, sys, agentwatch\nprint(flush=True); input()\n"
                "with agentwatch.tool_call('t', {}): subprocess.run(sys.argv[1:])\n"
                "print(flush=True); input()"
            )
            run = aw.spawn(*aw.run_args(json.dumps(policy), *bench.agent(aw, source), *command))
            run.stdout.readline()
            aw.ask("flush")
            watchers = [aw.daemon.pid, *bench.wardens(run.pid)]
            before, events = sum(map(bench.cpu_seconds, watchers)), aw.ask("status")["events"]
            print(file=run.stdin, flush=True)
            printed = run.stdout.readline()
            aw.ask("flush")
            used, events = (
                sum(map(bench.cpu_seconds, watchers)) - before,
                aw.ask("status")["events"] - events,
            )
            run.communicate("\n")
            return figures(printed, used, min(count, events))

        def outsider() -> Figures:
            run = aw.spawn(*aw.run_args(None, "sh", "-c", "echo; read line"))
            run.stdout.readline()
            aw.ask("flush")
            taken = bare()
            run.communicate("\n")
            return taken

        def traced(peer: peers.Peer) -> Figures:
            time.sleep(1)
            return figures(*peers.traced(peer, command, aw.folder, count))

        def straced() -> Figures:
            time.sleep(1)
            log = aw.folder / "trace"
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=openat", "-o", str(log)]
            taken = figures(subprocess.check_output([*strace, *command], text=True))
            both = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            return taken | {
                "cpu": both * 1e6 / count,
                "seen": min(count, log.read_text().count("/f")),
            }

        contenders = {
            "nothing": after_idling,
            "agentwatch, 10 rules": partial(watched, 10),
            "agentwatch, 5,000 rules": partial(watched, 5000),
            "agentwatch, granted to one tool": partial(watched, 10, everywhere=False),
            "outside a live run": outsider,
        }
        left_out = {} if shutil.which("strace") else {"strace": "apt-get install strace"}
        contenders |= {} if left_out else {"strace": straced}
        for name, peer in (("bpftrace", peers.bpftrace), ("BCC", peers.bcc)):
            try:
                traced(peer)
                contenders[name] = partial(traced, peer)
            except peers.Unavailable as error:
                left_out[name] = str(error)
        return {**bench.in_turns(rounds, contenders), "left out": left_out}
