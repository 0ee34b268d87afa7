"""What it costs to turn a policy into tables, and to ask it. Times are CPU time."""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from agentwatch.policy.binding.bind import bind
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.compile.compiler import Compiled, compile_policy
from agentwatch.policy.judge import gate
from agentwatch.policy.language import load

T = TypeVar("T")

_REPEATS = 20_000
_TOOLS = {
    "plain": {"roles": ["Writer"]},
    "path": {"args": {"path": {"within": "/data"}}, "allow": {"read": "{path}"}},
    "url": {"when": "args.url.startsWith('https://')", "allow": {"connect": "{url}"}},
}
_LITERALS = [f"/data/folder{number % 50}/file{number}.txt" for number in range(5000)]
_POLICIES = {
    "builtin:default": {"extends": "builtin:default", "tools": _TOOLS},
    "builtin:python and 5,000 files": {
        "extends": "builtin:python",
        "everywhere": {"allow": {"read": _LITERALS}},
    },
}


def _timed(action: Callable[[], T]) -> tuple[T, float]:
    start = time.process_time()
    result = action()
    return result, time.process_time() - start


def _build(name: str, folder: str, rounds: int) -> tuple[Compiled, dict[str, float]]:
    machine = replace(Machine.here([sys.executable, "agent.py"]), cwd=folder, logical_cwd=folder)
    document = load.load_text(json.dumps(_POLICIES[name]), "policy.json", folder)
    bound, binding = _timed(partial(bind, document, machine))
    compiled, cold = _timed(partial(compile_policy, bound))
    warm = statistics.median(_timed(partial(compile_policy, bound))[1] for _ in range(rounds))
    times = {"bind_ms": binding, "compile_ms": cold, "compile_again_ms": warm}
    return compiled, {step: round(seconds * 1e3) for step, seconds in times.items()}


def _each(action: Callable[[str], object]) -> float:
    paths = [f"/data/folder/file{number}.py" for number in range(_REPEATS)]
    action(paths[0])
    _, seconds = _timed(lambda: list(map(action, paths)))
    return round(seconds / _REPEATS * 1e6, 1)


def measure(rounds: int = 5) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        built = {name: _build(name, folder, rounds) for name in _POLICIES}
    compiled = built["builtin:default"][0]
    decide = partial(gate.decide, compiled, resolve=str)
    asks: dict[str, Callable[[str], object]] = {
        "naming an event's rule": partial(compiled.residual.judge_path, "read"),
        "gate, a role": lambda path: decide("plain", "Writer", {}),
        "gate, a path grant": lambda path: decide("path", None, {"path": path}),
        "gate, CEL and a URL": lambda path: decide(
            "url", None, {"url": "https://a.example" + path}
        ),
    }
    microseconds = {name: _each(ask) for name, ask in asks.items()}
    return {name: times for name, (_, times) in built.items()} | {"microseconds": microseconds}
