"""Do queries cost the same in a large store as in a small one?

Both stores hold one long run, with 500 events to a call and the same 20 incidents spread over
it. Each query is timed inside a process, opening the store included, and as a whole command,
whose peak memory is taken too.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from typing import Any

from agentwatch.core.layout import Layout
from agentwatch.store.query.reader import Reader
from agentwatch.store.write.event_row import Actor, EventRow, Kind
from agentwatch.store.write.writer import Writer

_EVENTS_IN_CALL = 500
_INCIDENTS = 20
_MIDDLE = "the-middle-call"

_QUERIES: dict[str, Callable[[Reader], Iterable[Any]]] = {
    "one call": lambda reader: [reader.find_call(_MIDDLE), *reader.events(call=_MIDDLE)],
    "incidents": lambda reader: reader.incidents(),
    "breaches of the run": lambda reader: reader.events(run="last", breaches=True),
    "tail of the run": lambda reader: reader.events(run="last", last=200),
    "newest calls": lambda reader: reader.calls(run="last", last=10),
}
_COMMANDS = {
    "events --call": ["events", "--call", _MIDDLE, "--json"],
    "incidents": ["incidents", "--json"],
}


def fill(layout: Layout, events: int) -> None:
    calls = max(events // _EVENTS_IN_CALL, _INCIDENTS)
    breaching = {1 + index * calls // _INCIDENTS for index in range(_INCIDENTS)}
    start = time.time_ns()
    run = {"no": 1, "id": "benchmark", "command": ["agent"], "mode": "enforce", "started": start}
    with closing(Writer(layout)) as writer:
        writer.append([("run_start", run)], [], {})
        for no in range(1, calls + 1):
            now = start + no * 1_000_000
            name = _MIDDLE if no == calls // 2 else f"call_{no}"
            begin = {"no": no, "uid": f"u{no}", "id": name, "run": 1, "tool": "shell", "args": {}}
            writer.append(
                [("call_begin", {**begin, "decision": "allow", "started": now})],
                _events(no, now, no in breaching),
                {},
                [("call_end", {"no": no, "ended": now + 999_000, "complete": True})],
            )


def _events(call: int, now: int, breach: bool) -> list[EventRow]:
    who = Actor(1, call, 1000 + call, 1000 + call, 999, "/usr/bin/grep")
    allowed = Kind("read", "allow", "policy.yaml:12", "ok", None, True, 0)
    events: list[EventRow] = [
        EventRow(now + n, who, allowed, f"/project/{call}/{n // 50}/file{n}.txt")
        for n in range(_EVENTS_IN_CALL)
    ]
    if breach:
        denied = Kind("read", "breach", "policy.yaml:7", "denied", True, True, 13)
        events[-1] = EventRow(now + len(events), who, denied, "/home/ann/.ssh/key")
    return events


def _in_process(layout: Layout, query: Callable[[Reader], Iterable[Any]]) -> dict[str, float]:
    began = time.perf_counter()
    with Reader(layout) as reader:
        if not list(query(reader)):
            raise RuntimeError("a query found nothing, so its time would mean nothing")
    return {"ms": 1000 * (time.perf_counter() - began)}


def _open_watch(layout: Layout) -> dict[str, float]:
    """What `watch` reads before it can draw its first screen."""
    from agentwatch.ui.feeds.follower import Live

    began = time.perf_counter()
    with closing(Live(layout, None)) as live:
        live.look()
    return {"ms": 1000 * (time.perf_counter() - began)}


def _command(layout: Layout, arguments: list[str]) -> dict[str, float]:
    # The command reports its own peak: a child's `ru_maxrss` starts from this process's.
    program = (
        "import atexit, sys; from agentwatch.cli.main import main;"
        "atexit.register(lambda: sys.stderr.write(open('/proc/self/status').read())); main()"
    )
    command = [sys.executable, "-c", program, "--state-dir", layout.root, *arguments]
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    elapsed = time.perf_counter() - began
    return {"ms": 1000 * elapsed, "mb": int(done.stderr.split("VmHWM:")[1].split()[0]) / 1024}


def _compare(
    job: Callable[[Layout], dict[str, float]], stores: dict[str, Layout], rounds: int
) -> dict[str, float]:
    samples: dict[str, list[float]] = {}
    for _ in range(rounds):
        for size, layout in stores.items():
            for unit, value in job(layout).items():
                samples.setdefault(f"{size}_{unit}", []).append(value)
    medians = {name: round(statistics.median(found), 2) for name, found in samples.items()}
    return {**medians, "ratio": round(medians["large_ms"] / medians["small_ms"], 2)}


def measure(small: int = 50_000, large: int = 5_000_000, rounds: int = 9) -> dict[str, Any]:
    """For each query: median milliseconds in both stores, their ratio, and commands' memory."""
    jobs: dict[str, Callable[[Layout], dict[str, float]]] = {"open watch": _open_watch}
    jobs.update({name: partial(_in_process, query=query) for name, query in _QUERIES.items()})
    for name, arguments in _COMMANDS.items():
        jobs[f"agentwatch {name}"] = partial(_command, arguments=arguments)
    with tempfile.TemporaryDirectory() as folder:
        stores = {size: Layout(f"{folder}/{size}") for size in ("small", "large")}
        fill(stores["small"], small)
        fill(stores["large"], large)
        return {
            "events": {"small": small, "large": large},
            "bytes": {size: os.path.getsize(layout.store) for size, layout in stores.items()},
            "queries": {name: _compare(job, stores, rounds) for name, job in jobs.items()},
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=50_000)
    parser.add_argument("--large", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=9)
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))


if __name__ == "__main__":
    main()
