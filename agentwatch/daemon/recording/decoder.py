"""Turns the ring's records into the store's rows, and finishes what the kernel began."""

import collections
import errno
import logging
import os
import time
from collections.abc import Callable
from typing import Any

from agentwatch.daemon.recording import details, inference, refused_syscalls
from agentwatch.daemon.recording.details import Details
from agentwatch.daemon.state import killing
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi
from agentwatch.kernel.abi import RawAction
from agentwatch.kernel.engine import Engine
from agentwatch.kernel.events.ring import Raw
from agentwatch.policy.bound import GUARD, SANDBOX
from agentwatch.policy.judge.profile import Literals, Verdict
from agentwatch.policy.judge.verdicts import path_judge
from agentwatch.records.event import Outcome
from agentwatch.records.outcomes import host_port
from agentwatch.store.write.event_row import Actor, EventRow, Extra, Kind

_log = logging.getLogger(__name__)
# With any other flag, an open needs more than its rule named.
_PLAIN_FLAGS = abi.E_RESIDUAL | abi.E_FOLLOWS | abi.E_SPARED | abi.E_TYPED
_MAX_PROGRAMS = 65536  # for each run
_new = tuple.__new__  # a named tuple's own constructor takes three times as long


class _Shared(dict[str | None, Kind]):
    """What events with the same `RawAction` share, worked out once. Maps a rule to their `Kind`."""

    __slots__ = ("action", "actor", "judge", "literals", "op", "resolved", "run")

    def __init__(self, run: LiveRun | None, action: RawAction) -> None:
        self.run, self.action, self.actor = run, action, _actor(run, action)
        self.op = abi.OPS[action.op]
        self.resolved = not action.flags & abi.E_TYPED
        # Only for an allowed open: one that succeeded, or one that found no file.
        self.judge: Callable[[str, str, Literals], Verdict] | None = None
        self.literals: Literals = ()
        plain = not action.flags & ~_PLAIN_FLAGS and not action.labels
        expected = 0 if self.resolved else errno.ENOENT
        if run and plain and self.op in ("read", "write") and action.error == expected:
            grant = details.deciding_grant(run, action)
            self.judge, self.literals = path_judge(grant), grant.literals

    def __missing__(self, rule: str | None) -> Kind:
        outcome, error = abi.OUTCOMES[self.action.outcome], self.action.error
        kind = self[rule] = Kind(self.op, "allow", rule, outcome, None, self.resolved, error)
        return kind


class Decoder:
    def __init__(
        self, engine: Engine, runs: dict[int, LiveRun], on_exit: Callable[[LiveRun, int], None]
    ) -> None:
        self._engine, self._runs, self._on_exit = engine, runs, on_exit
        self._exited = collections.deque[tuple[int, int]](maxlen=16)

    def rows(self, raws: list[Raw]) -> list[EventRow]:
        """Most events are allowed opens, and those take the short way through this loop."""
        offset = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        rows: list[EventRow] = []
        known: dict[bytes, _Shared] = {}
        last_packed = last_text = None
        for when, inode, device, path_size, packed, text in raws:
            if packed != last_packed:
                if packed not in known:
                    action = RawAction._make(abi.ACTION.unpack(packed))
                    known[packed] = _Shared(self._runs.get(action.run), action)
                shared = known[packed]
                judge, op, literals = shared.judge, shared.op, shared.literals
                actor, resolved = shared.actor, shared.resolved
            elif text == last_text and rows:
                rows[-1] = _new(EventRow, (*rows[-1][:-1], rows[-1].repeats + 1))
                continue
            last_packed, last_text = packed, text
            if judge and (resolved or (b"/." not in text and b"//" not in text)):
                path = text.decode("utf-8", "surrogateescape")
                verdict = judge(op, path, literals)
                kind = shared[verdict.rule if verdict.allowed else None]
                rows.append(_new(EventRow, (when + offset, actor, kind, path, None, 1)))
                continue
            seen = details.Seen(when + offset, device, inode, text[:path_size], text[path_size:])
            row = shared.run and self._row(shared.run, shared.action, seen)
            if row:
                rows.append(row)
            else:
                last_text = None
        for run in list(self._runs.values()):
            if run.windows:
                inference.attribute(rows, run)
        return rows

    def lookup_row(self, fields: dict[str, Any]) -> EventRow:
        """For a journal entry of the resolver's, which the ring never sees."""
        run, allowed, outcome = self._runs.get(fields["run"]), fields["allowed"], fields["outcome"]
        program = run.programs.get(fields["program"], "") if run else ""
        kind = Kind(
            "resolve",
            "allow" if allowed else "breach",
            fields["rule"],
            outcome,
            prevented=None if allowed else outcome != "ok",
            path_resolved=None,
            errno=0,
        )
        actor = Actor(
            fields["run"], fields["call"], fields["pid"], fields["tid"], fields["ppid"], program
        )
        return EventRow(fields["time"], actor, kind, extra={"host": fields["host"]})

    def _row(self, run: LiveRun, action: RawAction, seen: details.Seen) -> EventRow | None:
        try:
            if abi.OPS[action.op] == "syscall":
                known = refused_syscalls.recognise(action, seen.rest)
                return self._conclude(run, known[0], seen.time, known[1]) if known else None
            found = self._find(run, action, seen)
            return self._conclude(run, action, seen.time, found) if found else None
        except Exception:
            _log.exception("an event of run %s could not be decoded; it counts as lost", run.id)
            self._engine.runs[run.slot].lost += 1
            return None

    def _find(self, run: LiveRun, action: RawAction, seen: details.Seen) -> Details | None:
        op = abi.OPS[action.op]
        if op == "exit":
            return self._exit(run, action)
        if op == "tamper":
            return Details(True, GUARD, extra={"syscall": abi.TAMPER_SYSCALLS[action.number]})
        if action.flags & abi.E_ADDRESS:
            return details.of_address(run, action, seen.first)
        if op == "exec" and not action.error and not action.flags & abi.E_SCRIPT:
            if len(run.programs) >= _MAX_PROGRAMS:
                del run.programs[next(iter(run.programs))]
            run.programs[action.program] = os.fsdecode(seen.first)
        return details.FileEvent(run, action, seen).details()

    def _exit(self, run: LiveRun, action: RawAction) -> Details | None:
        if (action.pid, action.program) in self._exited:  # its last two threads left at once
            return None
        self._exited.append((action.pid, action.program))
        self._on_exit(run, action.pid)
        signal, code = os.WTERMSIG(action.error), os.WEXITSTATUS(action.error)
        if run.attachment and action.pid == run.attachment["main"]:
            run.main_status = 128 + signal if signal else code
        extra: Extra = {"signal": signal} if signal else {"exit_code": code}
        return Details(False, extra=extra)

    def _conclude(self, run: LiveRun, action: RawAction, when: int, found: Details) -> EventRow:
        op, flags, extra = abi.OPS[action.op], action.flags, found.extra
        error = 0 if op == "exit" else action.error
        outcome, prevented = abi.OUTCOMES[action.outcome], bool(flags & abi.E_PREVENTED)
        if outcome in ("denied", "failed") and _is_sandboxes(run, action, found):
            found.breach, found.rule = False, SANDBOX
        if not found.breach:
            outcome = "failed" if error else "ok"
        elif not flags & abi.E_BREACH or (found.forbidden and not flags & abi.E_FORBIDDEN):
            outcome = self._respond_late(run, action, found)
            prevented = prevented or bool(error)
        is_free = run.attachment and run.ending
        if flags & abi.E_KILL_RUN and not is_free:
            run.cgroup.kill()
        elif flags & abi.E_KILL_CALL and not is_free:
            killing.kill_call(self._engine, run, action.call)
        if found.guard:
            extra["attempted"], op = op, "tamper"
        if action.labels:
            extra["labels"] = run.label_names(action.labels)
        if found.breach and outcome != "failed" and (call := run.calls.get(action.call)):
            call.note_breach(op, _target(found), found.rule, outcome)
        kind = Kind(
            op,
            "breach" if found.breach else "allow",
            found.rule,
            outcome,
            prevented=prevented if found.breach else None,
            path_resolved=found.resolved,
            errno=error,
        )
        return EventRow(when, _actor(run, action), kind, found.path, extra or None)

    def _respond_late(self, run: LiveRun, action: RawAction, found: Details) -> Outcome:
        """Only the resolved path showed the breach, so the kernel has not responded to it."""
        refused, spared = bool(action.error), bool(action.flags & abi.E_SPARED)
        killed = killing.respond(
            self._engine, run, action.call, action.pid, found.forbidden, refused, spared
        )
        if killed or abi.OUTCOMES[action.outcome] == "killed":
            return "killed"
        return "denied" if refused else "ok"


def _is_sandboxes(run: LiveRun, action: RawAction, found: Details) -> bool:
    """Whether it fails in the agent alone as well. Codex's own filter refuses sockets."""
    filtered = abi.OPS[action.op] == "connect" and found.path and action.error == errno.EPERM
    if filtered and not found.forbidden and (call := run.calls.get(action.call)):
        return call.profile.scopes[0].where == SANDBOX
    return found.rule == SANDBOX and bool(found.path)


def _actor(run: LiveRun | None, action: RawAction) -> Actor:
    call = 0 if action.call == abi.NO_SUCH_CALL else action.call
    program = run.programs.get(action.program, "") if run else ""
    return Actor(action.run, call, action.pid, action.tid, action.ppid, program)


def _target(found: Details) -> str:
    extra = found.extra
    if "address" not in extra:
        return found.path or extra.get("syscall", "")
    return host_port(extra.get("host") or extra["address"], extra["port"])
