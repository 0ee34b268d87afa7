"""Takes over the runs that an earlier daemon left, and ends the records of those now gone."""

import collections
import contextlib
import os
import time
from typing import Any

from agentwatch.core.client import CallOutcome
from agentwatch.core.layout import Layout
from agentwatch.core.linux.cgroups import Cgroup
from agentwatch.core.party import Party
from agentwatch.daemon.calls.open_calls import Calls
from agentwatch.daemon.network.egress import diverting
from agentwatch.daemon.network.host_names import HostNames
from agentwatch.daemon.recording import gaps
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.recording.storing import unmasked
from agentwatch.daemon.runs.registry import Runs
from agentwatch.daemon.sessions import spans
from agentwatch.daemon.state import generations, killing, saved
from agentwatch.daemon.state.live import LiveCall, LiveRun
from agentwatch.kernel import abi, upload
from agentwatch.kernel.engine import Engine
from agentwatch.kernel.events.feeds import FeedPlace
from agentwatch.policy.judge import literals
from agentwatch.records import times
from agentwatch.store.write.writer import Writer

_VANISHED = "the run vanished with the kernel's state, as in a power cut"
_STORE_LOST = "the store was deleted or rolled back while no daemon was up"


class _Unfinished:
    """The runs and calls with no end in the store, and which of them end in the journal."""

    def __init__(self, writer: Writer, journal: Journal) -> None:
        self.runs = {run["no"] for run in writer.open_runs()}
        self.calls: dict[int, dict[str, Any]] = {
            call["no"]: call for no in (*self.runs, None) for call in writer.open_calls(no)
        }
        self.ended_runs: dict[int, FeedPlace | None] = {}  # with where their events end
        self.ended_calls: set[int] = set()
        for entry in journal.waiting:
            kind, fields = entry.kind, entry.fields
            if kind == "run_start":
                self.runs.add(fields["no"])
            elif kind == "call_begin":
                self.calls[fields["no"]] = dict(fields)
            elif kind == "approval" and fields["call"] in self.calls:
                self.calls[fields["call"]]["pending"] = False
            elif kind == "run_end":
                self.ended_runs[fields["no"]] = entry.after
            elif kind == "call_end":
                self.ended_calls.add(fields["no"])


def last_numbers(
    layout: Layout, engine: Engine, writer: Writer, journal: Journal
) -> tuple[int, int]:
    """The highest run and call numbers in use, which a store that was replaced may not know."""
    last_run, last_call = _last_recorded(writer, journal)
    if kept := [each["no"] for each in saved.saved_runs(layout)]:
        return max(last_run, *kept), max(last_call, *(entry.no for entry in engine.calls))
    return last_run, last_call


def _last_recorded(writer: Writer, journal: Journal) -> tuple[int, int]:
    last = dict(zip(("run_start", "call_begin"), writer.last_numbers(), strict=True))
    for entry in journal.waiting:
        if entry.kind in last:
            last[entry.kind] = max(last[entry.kind], entry.fields["no"])
    return last["run_start"], last["call_begin"]


def adopt(
    layout: Layout, engine: Engine, writer: Writer, journal: Journal, runs: Runs, calls: Calls
) -> None:
    unfinished, now = _Unfinished(writer, journal), time.time_ns()
    last_run, last_call = _last_recorded(writer, journal)
    causes: dict[int, str] = {}  # of gaps, by run
    vanished: set[int] = set()
    for kept in saved.saved_runs(layout):
        no, in_slot = kept["no"], engine.runs[kept["slot"]].no
        has_begun = kept.get("init") or kept.get("attachment")
        is_forgotten = no > last_run and kept.get("start") and has_begun
        if (no in unfinished.runs or is_forgotten) and in_slot in (no, 0):
            run = runs.live[no] = saved.restore(kept)
            run.ending = no in unfinished.ended_runs
            if in_slot:
                _adopt_tables(engine, run)
            else:
                _revive(engine, run, kept)
                vanished.add(no)
            engine.feeds.adopt(no, run.spool(layout), writer.position)
            if is_forgotten:
                journal.add("run_start", run.start | {"bound": run.policy.bound})
            if is_forgotten or _is_ahead(engine, writer, run):
                causes[no] = _STORE_LOST
            elif not in_slot and not _has_all(engine, run, unfinished):
                causes[no] = _VANISHED
            elif journal.was_damaged:
                causes[no] = "the daemon's journal was damaged"
        else:
            Cgroup(kept["cgroup"]).remove()
            killing.proxy_cgroup(kept["cgroup"]).remove()
            if in_slot == no:
                engine.forget(kept["slot"])
            saved.discard(layout, kept["id"])
    if runs.live:
        _adopt_calls(layout, engine, writer, runs, calls, unfinished)
    for run in runs.live.values():
        run.programs = {abi.program_hash(os.fsencode(p)): p for p in writer.programs(run.no)}
        if unrecorded := [call for call in run.calls.values() if call.no > last_call]:
            causes.setdefault(run.no, _STORE_LOST)
        for call in unrecorded if run.attachment else ():  # its service is not ours to stop
            call.kept = call.background = False
            calls.slots.end(run, call)
        if any(call.granted for call in unrecorded):  # nobody could end it, and so its grants
            run.fault = "the run was stopped, as the record of a call that was open is gone"
            run.cgroup.kill()
        if run.secrets.is_lost and run.no not in vanished:
            run.fault = "the run was stopped, as a new daemon could not get its secrets' values"
            run.cgroup.kill()
        if run.no in causes:
            gaps.mark(journal, run, causes[run.no])
        if run.no not in vanished:
            _resume(layout, engine, journal, runs, run)
    for no in unfinished.runs - runs.live.keys():
        own = [call for call, record in unfinished.calls.items() if record["run"] == no]
        gaps.mark_numbers(journal, no, own, _VANISHED)

    for no, record in unfinished.calls.items():
        if no in unfinished.ended_calls:
            continue
        outcome: CallOutcome = "killed"
        if record.get("pending"):
            outcome = "blocked"
            calls.approvals.record(no, "block", "the daemon restarted while it waited", None)
        if record["run"] not in runs.live:
            ended = {"no": no, "ended": now, "outcome": outcome, "complete": record["run"] is None}
            journal.add("call_end", ended)
        elif not (call := runs.live[record["run"]].calls[no]).granted:
            calls.close(
                runs.live[record["run"]],
                call,
                "blocked" if record.get("decision") == "block" else outcome,
            )
    for no in unfinished.runs - unfinished.ended_runs.keys() - runs.live.keys():
        journal.add("run_end", {"no": no, "ended": now, "exit_code": None, "lost": None})
    for no in vanished:
        runs.finish(runs.live[no], None)


def _revive(engine: Engine, run: LiveRun, kept: dict[str, Any]) -> None:
    """For a run that the kernel has forgotten: it lives on here until its spool is stored."""
    run.own_cgroup.remove()
    engine.runs[run.slot] = abi.RunEntry(no=run.no, state=abi.KILLED)
    run.init = 0
    shift = kept.get("booted", saved.booted()) - saved.booted()
    run.clock_shift = shift if abs(shift) > times.SECOND else 0


def _is_ahead(engine: Engine, writer: Writer, run: LiveRun) -> bool:
    """Whether the run's ring has given up events that this store does not have."""
    feed = engine.feeds.open.get(run.no)
    return bool(feed and feed.ring and feed.ring.stored > writer.position(feed.name))


def _has_all(engine: Engine, run: LiveRun, unfinished: _Unfinished) -> bool:
    """Whether it had ended, with nothing left in its ring."""
    feed, end = engine.feeds.open.get(run.no), unfinished.ended_runs.get(run.no)
    return bool(feed and end and end.feed == feed.key and end.position <= feed.stored)


def _adopt_tables(engine: Engine, run: LiveRun) -> None:
    entry = engine.runs[run.slot]
    upload.adopt_policy(engine.arena, run.no, entry.policy)
    diverting.adopt(engine, run)
    with contextlib.suppress(OSError):
        engine.keep_watching(run.slot, run.cgroup.level)


def _adopt_calls(
    layout: Layout,
    engine: Engine,
    writer: Writer,
    runs: Runs,
    calls: Calls,
    unfinished: _Unfinished,
) -> None:
    entries = {
        e.no: (slot, e) for slot, e in enumerate(engine.calls) if e.run in runs.live and e.no
    }
    wanted = {no for no, (_, entry) in entries.items() if entry.profile or entry.sealed}
    wanted |= {no for no, record in unfinished.calls.items() if record["run"] in runs.live}
    for no in sorted(wanted):  # a call comes after the one that limits it
        slot, entry = entries.get(no, (0, abi.CallEntry()))
        record = unfinished.calls.get(no)
        run = runs.live[record["run"] if record else entry.run]
        policy = run.policy
        if entry.profile:
            policy = run.generations.get(
                upload.adopt_profile(engine.arena, run.no, entry.profile), policy
            )
        if entry.literals:
            engine.arena.adopt_literals(entry.literals)
        call = LiveCall(no, "", "", "", 0, policy, policy.compiled.residual, slot=slot)
        if record:
            record = record | unmasked.of_call(layout, run.id, no)
            call.uid, call.id, call.tool, call.pid = (
                record[k] for k in ("uid", "id", "tool", "pid")
            )
            call.pid = 0 if record.get("attribution") == "inferred" else call.pid
            call.profile = policy.compiled.profile(record["tool"], record["role"])
            call.literals = literals.from_json(record.get("grants") or [])
            call.background = bool(record.get("background"))
        # A process that has outlived the call still works for them.
        whose = record or writer.party_of(no) | unmasked.of_call(layout, run.id, no)
        call.span = spans.restored(whose)
        call.party = Party(whose.get("session"), whose.get("user"))
        call.granted = bool(entry.profile)
        # Only a background call has a grant after its end.
        call.kept = call.granted and (record is None or no in unfinished.ended_calls)
        call.limit = run.calls.get(entry.limit_no)
        if call.limit:
            call.limit.limited += 1
        run.calls[no] = call
        if record is None:
            calls.lingering[no] = run, call
        elif no in unfinished.ended_calls:
            calls.ended[no] = run, call
        else:
            run.open[call.uid] = call
    for run_no, server in engine.servers:
        _, no = engine.servers.get(run_no, server) or (0, 0)
        if run_no in runs.live and no in runs.live[run_no].calls:
            runs.live[run_no].calls[no].server = server
    taken = {call.slot for run in runs.live.values() for call in run.calls.values()}
    by_age = sorted(range(1, abi.MAX_CALLS), key=lambda slot: engine.calls[slot].no)
    calls.slots.free = collections.deque(slot for slot in by_age if slot not in taken)
    for slot in calls.slots.free:
        engine.calls[slot].literals = 0


def _resume(layout: Layout, engine: Engine, journal: Journal, runs: Runs, run: LiveRun) -> None:
    run.names = HostNames(layout, engine, journal, run)
    # A crash in a reload may have left the record a step ahead of the kernel.
    engine.runs[run.slot].policy = generations.install(engine, run, run.policy)
    for call in run.calls.values():
        run.names.expect(call.profile.tables.targets)
    if run.init and is_init(run):
        with contextlib.suppress(OSError):
            runs.start(run, run.init)


def is_init(run: LiveRun) -> bool:
    """Whether the run's init lives. A process that reuses its pid is not pid 1 of a namespace."""
    try:
        with open(f"/proc/{run.init}/status", encoding="utf-8", errors="replace") as status:
            fields = dict(line.split(":", 1) for line in status)
    except OSError:
        return False
    numbers = fields["NSpid"].split()
    return len(numbers) > 1 and numbers[-1] == "1" and not fields["State"].strip().startswith("Z")
