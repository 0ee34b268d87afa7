"""Seconds for real work: alone, in a run under the default policy, and in other sandboxes.

Start-up is not counted. In a run each piece of work is a call, and its end is counted. The crew has
the example's policy. To profile one piece: `measure(only=["grep -r"], beside=False)`.
"""

import json
import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import bench, projects, sandboxes
from benchmarks.bench import Figures
from examples.crew.scripted_llm import HONEST
from tests.support import llm
from tests.support.installation import Installation

_TIMED = """
import contextlib, json, os, subprocess, sys, time
call = contextlib.nullcontext
if "AGENTWATCH_RUN" in os.environ:
    import agentwatch
    call = lambda: agentwatch.tool_call("shell", {})
took = {}
for name, command in json.loads(sys.argv[1]).items():
    began = time.perf_counter()
    with call():
        subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE)
    took[name] = time.perf_counter() - began
print(json.dumps(took))
"""
_TIMED_CREW = """
import json, runpy, time, crewai, openai
began = time.perf_counter()
runpy.run_path("crew.py", run_name="__main__")
print("\\n" + json.dumps({"crew": time.perf_counter() - began}))
"""


def _outside(aw: Installation, command: list[str]) -> Figures:
    bench.await_no_hooks()
    env = aw.env | {"PYTHONDONTWRITEBYTECODE": "1"}  # as in a run
    return dict(json.loads(bench.output(command, cwd=aw.work, env=env).splitlines()[-1]))


def _in_a_run(aw: Installation, policy: Path | None, command: list[str]) -> Figures:
    before = bench.cpu_seconds(aw.daemon.pid)
    printed = aw.run(policy, *command, check=True).stdout
    daemon = bench.cpu_seconds(aw.daemon.pid) - before
    bench.note_hooks()
    assert not aw.breaches()
    return {**json.loads(printed.splitlines()[-1]), "daemon CPU": daemon}


def _commands(rounds: int, names: Sequence[str], beside: bool) -> dict[str, Any]:
    with bench.installation() as aw:
        others = sandboxes.around(aw)
        commands = {name: projects.WORK[name](aw.work) for name in names}
        command = [*bench.agent(aw, _TIMED), json.dumps(commands)]

        def afresh(take: Any, *arguments: object) -> Figures:
            projects.tidy(aw.work)
            return take(aw, *arguments)

        contenders = {
            "alone": partial(afresh, _outside, command),
            "agentwatch": partial(afresh, _in_a_run, None, command),
        }
        for name, sandbox in others.items() if beside else ():
            contenders[name] = partial(afresh, _outside, [*sandbox.start, *command])
        found = bench.in_turns(rounds, contenders, "alone", seldom=others)
        return found | sandboxes.notes(others)


def _stored() -> Figures:
    """Of a first run, which has to store every string."""
    with bench.installation() as aw:
        empty = _store_bytes(aw)
        aw.run(None, "sh", "-c", projects.WORK["pytest"](aw.work), check=True)
        events = len(aw.events())
        return {"events": events, "bytes an event": round((_store_bytes(aw) - empty) / events, 1)}


def _store_bytes(aw: Installation) -> int:
    with closing(sqlite3.connect(aw.layout.store)) as db:
        pages, size = (
            db.execute(f"PRAGMA page_{what}").fetchone()[0] for what in ("count", "size")
        )
    return int(pages * size)


def _crew(rounds: int) -> dict[str, Any]:
    with bench.installation() as aw, llm.scripted_llm(HONEST):
        shutil.copytree(llm.EXAMPLE, aw.work, dirs_exist_ok=True)
        (aw.folder / "home").mkdir()
        (aw.work / "timed.py").write_text(_TIMED_CREW)
        aw.env |= {**llm.ENVIRONMENT, "HOME": str(aw.folder / "home")}
        command = [llm.interpreter(), "timed.py"]
        contenders = {
            "alone": partial(_outside, aw, command),
            "agentwatch": partial(_in_a_run, aw, aw.work / "policy.yaml", command),
        }
        return bench.in_turns(rounds, contenders, "alone")


def measure(
    rounds: int = 12, only: Sequence[str] = (*projects.WORK, "crew"), beside: bool = True
) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if names := [name for name in only if name != "crew"]:
        found |= _commands(rounds, names, beside)
    if "crew" in only:  # its imports take several times as long as its work
        found["crew"] = _crew((rounds + 1) // 2)
    if "pytest" in only:
        found["the store, after pytest"] = _stored()
    return found
