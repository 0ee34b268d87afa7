"""Microseconds for one tool call under the default policy, gate and record included.

A sandbox has no call but a confined process, so each starts /bin/true from a program that is up.
"""

import subprocess
import sys
from functools import partial
from typing import Any

from benchmarks import bench, sandboxes
from benchmarks.bench import Figures

OWN_RULESET = """
version: 1
extends: [builtin:python]
tools:
  lookup: {isolate: thread, args: {text: {max_length: 100}}, allow: {read: [.]}}
"""
# As uv and newer releases of pip write the command. Older ones import `re` first.
SCRIPT = "import sys\nfrom agentwatch.cli.main import main\nsys.exit(main())\n"
AGENT = """
import os, subprocess, sys, time, agentwatch

@agentwatch.tool
def lookup(text="hello"):
    return text

def start(*command):
    subprocess.run(command, check=True)

def start_in_a_call():
    with agentwatch.tool_call("shell", {}):
        start("/bin/true")

for line in sys.stdin:
    count, name, *words = line.split()
    action = globals()[name]
    action(*words)
    began = time.perf_counter()
    for _ in range(int(count)):
        action(*words)
    print((time.perf_counter() - began) * 1e6 / int(count), flush=True)
"""


def _ask(agent: subprocess.Popen[str], *words: object) -> Figures:
    print(*words, file=agent.stdin, flush=True)
    return {"us": float(agent.stdout.readline())}


def measure(rounds: int = 12, count: int = 400) -> dict[str, Any]:
    with bench.installation() as aw:
        others = sandboxes.around(aw)
        usual, narrow = (
            aw.spawn(*aw.run_args(policy, *bench.agent(aw, AGENT)), stderr=None)
            for policy in (None, OWN_RULESET)
        )

        def outside(*command: object) -> Figures:
            return {"us": float(bench.output(command, cwd=aw.work, env=aw.env))}

        def bare(*words: object) -> Figures:
            line = " ".join(map(str, words))
            return {"us": float(bench.output(aw.script(AGENT), cwd=aw.work, input=line))}

        in_a_program = {
            "starting /bin/true": partial(bare, count // 4, "start", "/bin/true"),
            "a @tool call": partial(_ask, usual, count, "lookup"),
            "the same with its thread and ruleset": partial(_ask, narrow, count, "lookup"),
            "a call that starts /bin/true": partial(_ask, usual, count // 4, "start_in_a_call"),
            **{name: partial(outside, *each.calls, 5) for name, each in others.items()},
        }
        scripts = {"agentwatch call": aw.work / "new", "the same, by an older pip": aw.work / "old"}
        for script, first in zip(scripts.values(), ("", "import re\n"), strict=True):
            script.write_text(f"#!{sys.executable}\n{first}{SCRIPT}")
            script.chmod(0o755)
        call = ("call", "shell", "--", "/bin/true")
        as_a_command = {
            "python -c pass": partial(bare, 5, "start", sys.executable, "-c", "pass"),
            "the same in a run": partial(_ask, usual, 5, "start", sys.executable, "-c", "pass"),
            **{
                name: partial(_ask, usual, 5, "start", path, *call)
                for name, path in scripts.items()
            },
        }
        return {
            **bench.in_turns(rounds, in_a_program, "starting /bin/true", seldom=others),
            **bench.in_turns(rounds, as_a_command, "python -c pass"),
            **sandboxes.notes(others),
        }
