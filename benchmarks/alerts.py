"""What `builtin:alerts` adds to the daemon's CPU for an event, and whether its memory stays level.

`daemon_us` is the daemon's own CPU clock, with and without the alerts. That difference is within
the noise, so `matcher_us` also times the matcher alone, on the events of the same run.
"""

import time
from functools import partial
from typing import Any

from agentwatch.analysis.alerts import stored
from agentwatch.analysis.alerts.matcher import AlertMatcher
from agentwatch.policy.bound import Bound
from agentwatch.store.query.reader import Reader
from benchmarks import bench, memory
from benchmarks.bench import Figures
from tests.support.installation import Installation
from tests.support.listeners import Listener

POLICY = """
extends: [builtin:python, builtin:development{}]
unknown_tools: allow
undo: false
everywhere: {{allow: {{exec: [/], read: [/], write: [.], connect: [loopback]}}}}
"""
POLICIES = {"without": POLICY.format(""), "with": POLICY.format(", builtin:alerts")}
STEPS = """
import subprocess, sys, agentwatch
print(flush=True)
for line in sys.stdin:
    with agentwatch.tool_call("t", {}):
        subprocess.run(line, shell=True, check=True)
    print(flush=True)
"""
# Each call reads a key of its own, copies it, and fetches a file.
HOARDER = """
import os, socket, sys, agentwatch
print(flush=True)
for line in sys.stdin:
    for number in range(*map(int, line.split())):
        with agentwatch.tool_call("t", {}):
            socket.create_connection(("127.0.0.1", int(sys.argv[1]))).close()
            os.mkdir(f"{number}")
            for name, mode in (("a.key", "w"), ("a.key", "r"), ("copy", "w")):
                open(f"{number}/{name}", mode).close()
    print(flush=True)
"""
_BATCH = 2000


def _step(aw: Installation, run: Any, line: str) -> None:
    print(line, file=run.stdin, flush=True)
    run.stdout.readline()
    aw.ask("flush")


def _cpu(aw: Installation, policy: str, command: str) -> Figures:
    run = aw.spawn(*aw.run_args(policy, *bench.agent(aw, STEPS)))
    run.stdout.readline()
    _step(aw, run, "true")
    cpu, events = bench.cpu_seconds(aw.daemon.pid), aw.ask("status")["events"]
    _step(aw, run, command)
    cpu, events = bench.cpu_seconds(aw.daemon.pid) - cpu, aw.ask("status")["events"] - events
    run.communicate()
    assert run.returncode == 0 and not aw.incidents()
    return {"daemon_us": cpu * 1e6 / events, "matcher_us": _matcher(aw), "events": events}


def _matcher(aw: Installation) -> float:
    with Reader(aw.layout) as reader:
        alerts = Bound.from_json(reader.bound("last")).alerts
        calls = {call.uid: no for no, call in enumerate(reader.calls(run="last"), 1)}
        rows = [stored.as_row(event, calls) for event in reader.events(run="last")]
    matcher = AlertMatcher(alerts, lambda address: ((), False), counted=True)
    batches = [rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)]
    began = time.process_time()
    for batch in batches:
        matcher.events(batch)
    return (time.process_time() - began) * 1e6 / len(rows)


def _memory(calls: int) -> dict[str, list[float]]:
    """Resident megabytes in one long run, after each of three equal stretches."""
    found: dict[str, list[float]] = {}
    listener = Listener()
    for name, policy in POLICIES.items():
        with bench.installation() as aw:
            run = aw.spawn(*aw.run_args(policy, *bench.agent(aw, HOARDER), listener.port))
            run.stdout.readline()
            for start in range(0, 3 * calls, calls):
                _step(aw, run, f"{start} {start + calls}")
                found.setdefault(name, []).append(memory.resident(aw.daemon.pid))
            run.communicate()
    listener.close()
    return found


def measure(count: int = 50_000, rounds: int = 7, calls: int = 10_000) -> dict[str, Any]:
    found: dict[str, Any] = {}
    with bench.installation() as aw:
        for number in range(count):
            (aw.work / f"source/d{number // 100}").mkdir(parents=True, exist_ok=True)
            (aw.work / f"source/d{number // 100}/f{number}").touch()
        work = {
            "reads": f"{bench.compiled('opens', aw.work)} source {count}",
            "copying": "mkdir copy; cp -r source/d1? copy; rm -r copy",
            "processes": "for n in $(seq 500); do cat source/d0/f0; done",
        }
        for name, command in work.items():
            contenders = {key: partial(_cpu, aw, text, command) for key, text in POLICIES.items()}
            figures = found[name] = bench.in_turns(rounds, contenders)
            bare = figures["without"]["daemon_us"]["median"]
            found[f"{name}_ratios"] = {
                "daemon": round(figures["with"]["daemon_us"]["median"] / bare, 3),
                "matcher_share": round(figures["with"]["matcher_us"]["median"] / bare, 3),
            }
    return found | {f"megabytes after each {calls:,} calls": _memory(calls)}
