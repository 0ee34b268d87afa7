"""Turns the ring's records into the store's rows, and finishes what the kernel began."""

import collections
import logging
import os
import time
from collections.abc import Callable
from typing import Any

from agentwatch.daemon.recording import details
from agentwatch.daemon.recording.details import Details
from agentwatch.daemon.state import killing
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi
from agentwatch.kernel.abi import RawAction
from agentwatch.kernel.engine import Engine
from agentwatch.kernel.ring import Raw
from agentwatch.policy.bound import GUARD
from agentwatch.store.write.writer import EventRow

_log = logging.getLogger(__name__)

_COUNT = 12  # its place in a row
_PLAIN_FLAGS = abi.E_RESIDUAL | abi.E_FOLLOWS | abi.E_SPARED
_ENOENT = 2
_MAX_PROGRAMS = 65536  # for each run


class Decoder:
    def __init__(
        self, engine: Engine, runs: dict[int, LiveRun], on_exit: Callable[[LiveRun, int], None]
    ) -> None:
        self._engine, self._runs, self._on_exit = engine, runs, on_exit
        self._exited = collections.deque[tuple[int, int]](maxlen=16)

    def rows(self, raws: list[Raw]) -> list[EventRow]:
        """Most events are allowed opens, and those take the short way through this loop."""
        offset = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        rows: list[Any] = []
        plans: dict[bytes, Any] = {}
        last_packed = last_text = None
        for when, inode, device, path_size, packed, text in raws:
            if packed != last_packed:
                plan = plans.get(packed) or plans.setdefault(packed, self._plan(packed))
                run, action, judge, verb, literals, outcome, resolved, who = plan
                no, call, pid, tid, ppid, program, op = who
                error = action.error
            elif text == last_text and rows:
                row = rows[-1]
                rows[-1] = (*row[:_COUNT], row[_COUNT] + 1, *row[_COUNT + 1 :])
                continue
            last_packed, last_text = packed, text
            if judge and (resolved or (b"/." not in text and b"//" not in text)):
                path = text.decode("utf-8", "surrogateescape")
                verdict = judge(verb, path, literals)
                rule = verdict[2] if verdict[0] else None
                rows.append(
                    (
                        when + offset, no, call, pid, tid, ppid, program, op, "allow", rule,
                        outcome, None, 1, path, resolved, error, None,
                    )
                )  # fmt: skip
                continue
            row = run and self._row(run, action, when + offset, device, inode, text, path_size)
            if row:
                rows.append(row)
            else:
                last_text = None
        return rows

    def resolve_row(self, fields: dict[str, Any]) -> EventRow:
        no, call, pid, tid, ppid = fields["who"]
        run, allowed = self._runs.get(no), fields["allowed"]
        program = run.programs.get(fields["program"], "") if run else ""
        return (
            fields["time"], no, call, pid, tid, ppid, program, "resolve",
            "allow" if allowed else "breach", fields["rule"], fields["outcome"],
            None if allowed else fields["outcome"] != "ok", 1, None, None, 0,
            {"host": fields["host"]},
        )  # fmt: skip

    def _plan(self, packed: bytes) -> tuple[Any, ...]:
        action = RawAction._make(abi.ACTION.unpack(packed))
        run, op = self._runs.get(action.run), abi.OPS[action.op]
        judge = literals = None
        typed = bool(action.flags & abi.E_TYPED)
        plain = not action.flags & ~(_PLAIN_FLAGS | abi.E_TYPED) and not action.labels
        if run and plain and op in ("read", "write") and action.error == (_ENOENT if typed else 0):
            profile, literals = details.grant_of(run, action)
            judge = profile.judge_path
        outcome = abi.OUTCOMES[action.outcome]
        return run, action, judge, op, literals, outcome, not typed, self._who(run, action, op)

    def _who(self, run: LiveRun | None, action: RawAction, op: str) -> tuple[Any, ...]:
        call = 0 if action.call == abi.NO_SUCH_CALL else action.call
        program = run.programs.get(action.program, "") if run else ""
        return action.run, call, action.pid, action.tid, action.ppid, program, op

    def _row(
        self,
        run: LiveRun,
        action: RawAction,
        when: int,
        device: int,
        inode: int,
        text: bytes,
        size: int,
    ) -> EventRow | None:
        try:
            found = self._find(run, action, when, device, inode, text[:size], text[size:])
            return self._conclude(run, action, when, found) if found else None
        except Exception:
            _log.exception("an event of run %s could not be decoded; it counts as lost", run.id)
            self._engine.runs[run.slot].lost += 1
            return None

    def _find(
        self,
        run: LiveRun,
        action: RawAction,
        when: int,
        device: int,
        inode: int,
        path: bytes,
        rest: bytes,
    ) -> Details | None:
        op = abi.OPS[action.op]
        if op == "exit":
            return self._exit(run, action)
        if op == "tamper":
            syscall = abi.TAMPER_SYSCALLS[action.number]
            return Details(True, GUARD, extra={"syscall": syscall})
        if action.flags & abi.E_ADDRESS:
            return details.address(run, action, path)
        if op == "exec" and not action.error and not action.flags & abi.E_SCRIPT:
            if len(run.programs) >= _MAX_PROGRAMS:
                del run.programs[next(iter(run.programs))]
            run.programs[action.program] = os.fsdecode(path)
        return details.FileEvent(run, action, path, rest).name(when, device, inode)

    def _exit(self, run: LiveRun, action: RawAction) -> Details | None:
        if (action.pid, action.program) in self._exited:  # its last two threads left at once
            return None
        self._exited.append((action.pid, action.program))
        self._on_exit(run, action.pid)
        signal = action.error & 0x7F
        extra = {"signal": signal} if signal else {"exit_code": action.error >> 8}
        return Details(False, extra=extra)

    def _conclude(self, run: LiveRun, action: RawAction, when: int, found: Details) -> EventRow:
        op, flags, extra = abi.OPS[action.op], action.flags, found.extra
        error = 0 if op == "exit" else action.error
        outcome, prevented = abi.OUTCOMES[action.outcome], bool(flags & abi.E_PREVENTED)
        if not found.breach:
            outcome = "failed" if error else "ok"
        elif not flags & abi.E_BREACH or (found.forbidden and not flags & abi.E_FORBIDDEN):
            # Only the resolved path showed it, so the response comes from here, and late.
            spared = bool(flags & abi.E_SPARED)
            killed = killing.respond(
                self._engine, run, action.call, action.pid, found.forbidden, bool(error), spared
            )
            prevented = prevented or bool(error)
            if outcome != "killed":
                outcome = "killed" if killed else "denied" if error else "ok"
        if flags & abi.E_KILL_RUN:
            run.cgroup.kill()
        elif flags & abi.E_KILL_CALL:
            killing.kill_call(self._engine, run, action.call)
        if found.guard:
            extra["attempted"], op = op, "tamper"
        if action.labels:
            extra["labels"] = run.label_names(action.labels)
        if found.breach and outcome != "failed" and (call := run.calls.get(action.call)):
            call.note_breach(op, _target(found), found.rule, outcome)
        no, call_no, pid, tid, ppid, program, op = self._who(run, action, op)
        return (
            when, no, call_no, pid, tid, ppid, program, op, "breach" if found.breach else "allow",
            found.rule, outcome, prevented if found.breach else None, 1, found.path,
            found.resolved, error, extra or None,
        )  # fmt: skip


def _target(found: Details) -> str:
    extra = found.extra
    if "address" not in extra:
        return found.path or extra.get("syscall", "")
    host = extra.get("host") or extra["address"]
    return f"[{host}]:{extra['port']}" if ":" in host else f"{host}:{extra['port']}"
