"""One file for each live run, with all that the next daemon needs to adopt it."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from typing import Any

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.linux.cgroups import Cgroup
from agentwatch.daemon.state import generations
from agentwatch.daemon.state.live import LiveRun
from agentwatch.policy.bound import Bound
from agentwatch.policy.compile.compiler import compile_policy
from agentwatch.policy.tables import KnownFile

_PLAIN = (
    *("no", "id", "slot", "machine", "gids", "audit", "trees", "masks", "skipped_before"),
    *("labels", "init"),
)


def save(layout: Layout, run: LiveRun) -> None:
    saved: dict[str, Any] = {name: getattr(run, name) for name in _PLAIN}
    saved["cgroup"] = run.cgroup.path
    saved["generations"] = [
        [policy.no, policy.bound, [dataclasses.astuple(file) for file in policy.known.values()]]
        for policy in run.generations.values()
    ]
    path = f"{layout.live}/{run.id}.json"
    try:
        with open(path + ".new", "w", encoding="ascii") as file:
            file.write(json.dumps(saved))
        os.rename(path + ".new", path)
    except OSError as error:
        raise AgentwatchError(f"cannot write {path}: {error.strerror}") from None


def discard(layout: Layout, run_id: str) -> None:
    for suffix in (".json", ".json.new"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{layout.live}/{run_id}{suffix}")


def saved_runs(layout: Layout) -> Iterator[dict[str, Any]]:
    for name in sorted(os.listdir(layout.live)):
        if name.endswith(".json"):
            with open(f"{layout.live}/{name}", encoding="ascii") as file:
                try:
                    yield json.load(file)
                except ValueError:  # the machine lost power, and the run is gone with it
                    discard(layout, name.removesuffix(".json"))


def kill(layout: Layout, run_id: str | None) -> None:
    """Ends one run's processes, or every run's, with no daemon."""
    for saved in saved_runs(layout):
        if run_id in (None, saved["id"]):
            Cgroup(saved["cgroup"]).remove()


def restore(saved: dict[str, Any]) -> LiveRun:
    run = LiveRun(cgroup=Cgroup(saved["cgroup"]), **{name: saved[name] for name in _PLAIN})
    for no, bound, known in saved["generations"]:
        compiled = compile_policy(Bound.from_json(bound))
        run.generations[no] = generations.generation(no, compiled, [KnownFile(*f) for f in known])
    return run
