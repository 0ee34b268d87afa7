"""The kill switch. It reads the live runs' files and writes to their cgroups, and needs no more."""

import contextlib
import os
import time
from typing import NamedTuple

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.linux import mountinfo, syscalls
from agentwatch.core.linux.cgroups import Cgroup
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.state import killing, saved
from agentwatch.daemon.state.live import LiveRun
from agentwatch.records.run import Run
from agentwatch.sandbox import stop_note
from agentwatch.sandbox.stop_note import StopNote
from agentwatch.store import database, health
from agentwatch.store.query.reader import Reader
from agentwatch.store.write.incidents.actions import action_record

_EXIT_WAIT = 10.0
_PATIENCE = 0.2  # with the store


class KnownRun(NamedTuple):
    """One whose end is not stored yet."""

    no: int
    id: str
    name: str | None
    started: int | None
    command: list[str]
    cgroup: Cgroup
    init: int  # 0 until it has started, and -1 if that is not known
    home: str | None = None  # if it is attached: the cgroup of its spooler

    @property
    def is_alive(self) -> bool:
        if self.home:  # which is there until it is detached
            return os.path.isdir(self.home) and self.cgroup.exists()
        is_starting = not self.init and os.path.isdir(self.cgroup.path)
        return is_starting or self.cgroup.populated()


def known(layout: Layout) -> list[KnownRun]:
    """Oldest first."""
    found = []
    for kept in saved.saved_runs(layout):
        start = kept.get("start") or {}
        if not start and (stored := _stored(layout, kept["id"])):  # of the first release
            start = {"name": stored.exact().name, "command": stored.command}
        about = start.get("name"), start.get("started"), start.get("command", [])
        home = kept["cgroup"] if kept.get("attachment") else None
        cgroup = saved.cgroup_of(kept)
        found.append(KnownRun(kept["no"], kept["id"], *about, cgroup, kept["init"], home))
    found += _without_files(layout, {run.id for run in found})
    return sorted(found, key=lambda run: run.no)


def _without_files(layout: Layout, others: set[str]) -> list[KnownRun]:
    """The runs that the store has as open, and whose files someone has removed."""
    found = []
    with contextlib.suppress(AgentwatchError, OSError, database.QueryError):
        unended = health.unended_runs(layout.store, _PATIENCE)
        wanted = {killing.CGROUP_PREFIX + row[1]: row for row in unended if row[1] not in others}
        mounts = {mount.point for mount in mountinfo.read() if mount.kind == "cgroup2"}
        for top in mounts if wanted else ():
            for folder, _, _ in os.walk(top):
                if row := wanted.pop(os.path.basename(folder), None):
                    no, run_id, name, started = row
                    found.append(KnownRun(no, run_id, name, started, [], Cgroup(folder), -1))
    return found


def named(layout: Layout, name: str) -> tuple[list[KnownRun], str | None]:
    """The live runs that this names. If there are none: the id of an ended one, if it is known."""
    runs = known(layout)
    found = [run for run in runs if run.id == name] or [run for run in runs if run.name == name]
    if not found:
        stored = _stored(layout, name)
        if name == "last" and runs and not (stored and _stored(layout, runs[-1].id)):
            found = runs[-1:]
        elif stored:
            found = [run for run in runs if run.id == stored.id]
            if not found:
                return [], stored.id
        elif name:
            found = [run for run in runs if run.id.startswith(name)]
    return [run for run in found if run.is_alive], found[-1].id if found else None


def kill(runs: list[KnownRun], user: str, why: str | None) -> list[KnownRun]:
    """Gives those that still have a process, which is stuck in the kernel."""
    for run in runs:
        if run.is_alive:
            with contextlib.suppress(OSError):  # it has just ended, or someone else came first
                stop_note.leave(run.home or run.cgroup.path, StopNote(user, why, time.time_ns()))
        if run.is_alive or not run.home:
            run.cgroup.kill()
    return [run for run in runs if not run.cgroup.wait_empty(_EXIT_WAIT)]


def supervisors(runs: list[KnownRun]) -> list[int]:
    """A pidfd for the supervisor of each live run."""
    found = []
    for run in runs:
        with contextlib.suppress(OSError), open(f"/proc/{run.init}/stat", "rb") as facts:
            parent = int(facts.read().rpartition(b")")[2].split()[1])
            if run.cgroup.populated():
                found.append(syscalls.pidfd_open(parent))
    return found


def _stored(layout: Layout, name: str) -> Run | None:
    with contextlib.suppress(AgentwatchError, OSError, database.QueryError):
        database.open_to_read(layout.store, patience=_PATIENCE).close()
        with database.explained(layout.store), Reader(layout) as reader:
            return reader.find_run(name)
    return None


def put_on_record(journal: Journal, run: LiveRun) -> None:
    """For the daemon, before it removes the cgroup of a run that has ended."""
    if note := stop_note.find(run.own_cgroup.path):
        journal.add(*action_record("stop", run.id, note.user, note.why, run=run.no, when=note.time))
