"""What `builtin:alerts` adds to the daemon's CPU for an event, and whether its memory stays level.

`daemon_us` is the daemon's own CPU clock, with and without the alerts. That difference is within
the noise, so the daemon also runs with a stopwatch around its alerts, which gives `alerts_us`.
"""

import sys
from functools import partial
from typing import Any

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
STOPWATCH = """#!{python}
import os, time
from agentwatch.cli.main import main
from agentwatch.daemon.recording.alerting import Alerting

note, spent, file = Alerting.note, 0.0, os.open({file!r}, os.O_WRONLY | os.O_CREAT)

def timed(*arguments):
    global spent
    began = time.thread_time()
    note(*arguments)
    spent += time.thread_time() - began
    os.pwrite(file, b"%20.9f" % spent, 0)

Alerting.note = timed
main()
"""


def _step(aw: Installation, run: Any, line: str) -> None:
    print(line, file=run.stdin, flush=True)
    run.stdout.readline()
    aw.ask("flush")


def _cpu(aw: Installation, policy: str, command: str) -> Figures:
    run = aw.spawn(*aw.run_args(policy, *bench.agent(aw, STEPS)))
    run.stdout.readline()
    _step(aw, run, "true")
    before = _clocks(aw)
    _step(aw, run, command)
    cpu, alerts, events = (now - then for now, then in zip(_clocks(aw), before, strict=True))
    run.communicate()
    assert run.returncode == 0 and not aw.incidents()
    return {
        "daemon_us": cpu * 1e6 / events,
        "alerts_us": alerts * 1e6 / events,
        "added": alerts / (cpu - alerts),
    }


def _clocks(aw: Installation) -> tuple[float, float, int]:
    spent = float((aw.folder / "spent").read_text())
    return bench.cpu_seconds(aw.daemon.pid), spent, aw.ask("status")["events"]


def _start_with_stopwatch(aw: Installation) -> None:
    program = aw.folder / "timed"
    program.write_text(STOPWATCH.format(python=sys.executable, file=str(aw.folder / "spent")))
    program.chmod(0o755)
    aw.daemon = Installation(aw.folder, str(program)).start().daemon


def _memory(calls: int) -> dict[str, list[float]]:
    """Resident megabytes in one long run, after each of five equal stretches."""
    found: dict[str, list[float]] = {}
    listener = Listener()
    for name, policy in POLICIES.items():
        with bench.installation() as aw:
            run = aw.spawn(*aw.run_args(policy, *bench.agent(aw, HOARDER), listener.port))
            run.stdout.readline()
            for start in range(0, 5 * calls, calls):
                _step(aw, run, f"{start} {start + calls}")
                found.setdefault(name, []).append(memory.resident(aw.daemon.pid))
            run.communicate()
    listener.close()
    return found


def measure(count: int = 50_000, rounds: int = 5, calls: int = 4000) -> dict[str, Any]:
    found: dict[str, Any] = {}
    with bench.installation(start=False) as aw:
        _start_with_stopwatch(aw)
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
            found[name] = bench.in_turns(rounds, contenders)
    return found | {f"megabytes after each {calls:,} calls": _memory(calls)}
