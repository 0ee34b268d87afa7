"""Microseconds for one tool call, gate and record included, beside starting /bin/true."""

import json
import subprocess
from typing import Any

from benchmarks import bench
from benchmarks.bench import Figures

POLICY = """
version: 1
extends: [builtin:python]
tools:
  lookup: {isolate: thread, args: {text: {max_length: 100}}, allow: {read: [.]}}
"""
AGENT = """
import json, os, subprocess, sys, time, agentwatch

def block():
    with agentwatch.tool_call("lookup", {"text": "hello"}):
        pass

@agentwatch.tool
def lookup(text="hello"):
    return text

def start_true():
    subprocess.run(["/bin/true"])

action, count = globals()[sys.argv[1]], int(sys.argv[2])
action()
began = time.perf_counter()
for _ in range(count):
    action()
print((time.perf_counter() - began) * 1e6 / count)
"""


def measure(count: int = 2000, rounds: int = 9) -> dict[str, Any]:
    with bench.installation() as aw:

        def watched(action: str) -> Figures:
            done = aw.run(POLICY, *bench.agent(aw, AGENT), action, count, check=True)
            return {"us": json.loads(done.stdout)}

        def bare() -> Figures:
            command = [*aw.script(AGENT), "start_true", str(count)]
            return {"us": json.loads(subprocess.check_output(command, cwd=aw.work))}

        contenders = {
            "starting /bin/true": bare,
            "a call": lambda: watched("block"),
            "a call with its thread and ruleset": lambda: watched("lookup"),
        }
        return bench.in_turns(rounds, contenders)
