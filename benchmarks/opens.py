"""Microseconds for one open and close of a distinct file: bare, watched and traced."""

import json
import resource
import shutil
import subprocess
from functools import partial
from typing import Any

from benchmarks import bench, peers, sandboxes
from benchmarks.bench import Figures


def measure(count: int = 50_000, rounds: int = 11) -> dict[str, Any]:
    with bench.installation() as aw:
        others = sandboxes.around(aw)
        files = aw.work / "project/source"
        for number in range(count):
            (files / f"d{number // 100}").mkdir(parents=True, exist_ok=True)
            (files / f"d{number // 100}/f{number}").touch()
        command = [str(bench.compiled("opens", aw.work)), str(files), str(count)]

        def figures(printed: str, watcher_seconds: float = 0, seen: int = count) -> Figures:
            wall, cpu = map(float, printed.split())
            return {"wall": wall, "cpu": cpu + watcher_seconds * 1e6 / count, "seen": seen}

        def bare() -> Figures:
            return figures(subprocess.check_output(command, text=True))

        def after_idling() -> Figures:
            bench.await_no_hooks()
            return bare()

        def confined(sandbox: sandboxes.Sandbox) -> Figures:
            """Of a tenth of the files, as one takes a long time. Its own CPU is not counted."""
            bench.await_no_hooks()
            fewer = [*sandbox.start, *command[:2], count // 10]
            return {"wall": float(bench.output(fewer, cwd=aw.work, env=aw.env).split()[0])}

        def watched(rules: int) -> Figures:
            """With no rules of its own, under the default policy."""
            unused = [f"./project/other{number}/part" for number in range(rules - 1)]
            allow = {"exec": [command[0]], "read": [*unused, "./project/source"]}
            own = {"extends": "builtin:python", "everywhere": {"allow": allow}, "tools": {"t": {}}}
            policy = json.dumps(own) if rules else None
            source = (
                "import subprocess, sys, agentwatch\nprint(flush=True); input()\n"
                "with agentwatch.tool_call('t', {}): subprocess.run(sys.argv[1:])\n"
                "print(flush=True); input()"
            )
            run = aw.spawn(*aw.run_args(policy, *bench.agent(aw, source), *command))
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
            bench.note_hooks()
            return figures(printed, used, min(count, events))

        def outsider() -> Figures:
            run = aw.spawn(*aw.run_args(None, "sh", "-c", "echo; read line"))
            run.stdout.readline()
            aw.ask("flush")
            taken = bare()
            run.communicate("\n")
            bench.note_hooks()
            return taken

        def traced(peer: peers.Peer) -> Figures:
            bench.await_no_hooks()
            return figures(*peers.traced(peer, command, aw.folder, count))

        def straced() -> Figures:
            bench.await_no_hooks()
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
            "agentwatch": partial(watched, 0),
            "agentwatch, 5,000 rules": partial(watched, 5000),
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
        contenders |= {name: partial(confined, each) for name, each in others.items()}
        seldom = ["agentwatch, 5,000 rules", "strace", "BCC", *others]
        found = bench.in_turns(rounds, contenders, "nothing", seldom)
        return (
            found | {"left out": left_out, "records": sandboxes.RECORDS} | sandboxes.notes(others)
        )
