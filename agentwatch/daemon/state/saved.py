"""One file for each live run, with all that the next daemon needs to adopt it.

`no`, `id`, `slot` and `cgroup` are the same in every format, so that any release can end a run.
For an attached run, `cgroup` is only that of its spooler.
"""

import contextlib
import dataclasses
import json
import os
import shutil
import time
from collections.abc import Iterator

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.linux.cgroups import BorrowedCgroup, Cgroup
from agentwatch.core.versions import JsonObject, Versions
from agentwatch.daemon.state import generations, killing
from agentwatch.daemon.state.live import Generation, LiveRun
from agentwatch.daemon.state.secret_values import SecretTable
from agentwatch.policy.bound import Bound
from agentwatch.policy.compile.compiler import compile_policy
from agentwatch.policy.tables import KnownFile

# The fields of a LiveRun that are stored as they are. One that a file lacks gets its default.
_PLAIN = (
    "no",
    "id",
    "slot",
    "machine",
    "gids",
    "audit",
    "masks",
    "labels",
    "init",
    "warden",
    "proxy",
    "attachment",
    "is_spooled",
    "is_exact",
    "allowances",
    "agent",
    "is_heard",
    "unwatched",
    "start",
)
_KNOWN_FILE = tuple(field.name for field in dataclasses.fields(KnownFile))


def _name_the_fields(saved: JsonObject) -> JsonObject:
    """Format 1 to 2. Format 1 stored trees, generations and known files as lists."""
    order = ("path", "device", "inode", "generation", "read", "write", "exec")
    trees = saved["trees"] and [{"path": path, "rights": rights} for path, rights in saved["trees"]]
    policies = [
        {"no": no, "bound": bound, "known": [dict(zip(order, row, strict=True)) for row in known]}
        for no, bound, known in saved["generations"]
    ]
    return {**saved, "trees": trees, "generations": policies}


_VERSIONS = Versions([_name_the_fields])


def save(layout: Layout, run: LiveRun) -> None:
    saved = {
        "format": _VERSIONS.newest,
        **{name: getattr(run, name) for name in _PLAIN},
        "cgroup": run.own_cgroup.path,
        "secrets": run.secrets.stored(),
        "booted": booted() + run.clock_shift,
        "trees": _stored_trees(run.trees),
        "generations": [_stored_generation(policy) for policy in run.generations.values()],
    }
    path = f"{layout.live}/{run.id}.json"
    try:
        with open(path + ".new", "w", encoding="ascii", opener=_private) as file:
            file.write(json.dumps(saved))
        os.rename(path + ".new", path)
    except OSError as error:
        raise AgentwatchError(f"cannot write {path}: {error.strerror}") from None


def booted() -> int:
    return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _stored_trees(trees: list[tuple[str, int]] | None) -> list[JsonObject] | None:
    return None if trees is None else [{"path": path, "rights": rights} for path, rights in trees]


def _stored_generation(policy: Generation) -> JsonObject:
    known = [{name: getattr(file, name) for name in _KNOWN_FILE} for file in policy.known.values()]
    return {"no": policy.no, "bound": policy.bound, "known": known, "is_partial": policy.is_partial}


def discard(layout: Layout, run_id: str) -> None:
    shutil.rmtree(layout.spool(run_id), ignore_errors=True)
    shutil.rmtree(layout.unmasked(run_id), ignore_errors=True)
    of_names = (".leases", ".leases.new", ".hosts", ".resolv")
    for suffix in (*of_names, ".json", ".json.new", ".warden", ".keeper", ".proxy"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{layout.live}/{run_id}{suffix}")


def saved_runs(layout: Layout) -> Iterator[JsonObject]:
    """Each file as it is, in the format of the release that wrote it."""
    for name in sorted(os.listdir(layout.live)) if os.path.isdir(layout.live) else ():
        if name.endswith(".json"):
            with (
                contextlib.suppress(FileNotFoundError),  # its run has just ended
                open(f"{layout.live}/{name}", encoding="ascii") as file,
            ):
                try:
                    yield json.load(file)
                except ValueError:  # the machine lost power, and the run is gone with it
                    discard(layout, name.removesuffix(".json"))


def cgroup_of(saved: JsonObject) -> Cgroup:
    """The one that holds the run's processes."""
    attachment = saved.get("attachment")
    return BorrowedCgroup.of(attachment) if attachment else Cgroup(saved["cgroup"])


def kill(layout: Layout, run_id: str | None) -> None:
    """Ends one run's processes, or every run's, with no daemon."""
    for saved in saved_runs(layout):
        if run_id in (None, saved["id"]):
            Cgroup(saved["cgroup"]).remove()
            killing.proxy_cgroup(saved["cgroup"]).remove()


def restore(saved: JsonObject) -> LiveRun:
    # Files of format 1 do not name their format.
    saved = _VERSIONS.upgrade({"format": 1, **saved}, f"the live state of run {saved['id']}")
    run = LiveRun(
        cgroup=cgroup_of(saved),
        trees=saved["trees"] and [(tree["path"], tree["rights"]) for tree in saved["trees"]],
        secrets=SecretTable.restored(saved.get("secrets", {})),
        **{name: saved[name] for name in _PLAIN if name in saved},
    )
    for policy in saved["generations"]:
        compiled = compile_policy(Bound.from_json(policy["bound"]))
        known = [KnownFile(**file) for file in policy["known"]]
        run.generations[policy["no"]] = generations.generation(
            policy["no"], compiled, known, policy.get("is_partial", False)
        )
    return run
