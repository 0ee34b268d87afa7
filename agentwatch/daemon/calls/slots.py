"""Calls' entries in the kernel. One is freed only when no process is sealed to its call."""

import collections
import ctypes
import os
import time
from collections.abc import Iterable

from agentwatch.core.errors import AgentwatchError
from agentwatch.daemon.state import generations
from agentwatch.daemon.state.live import LiveCall, LiveRun
from agentwatch.kernel import abi, upload
from agentwatch.kernel.engine import Engine
from agentwatch.policy.bound import SANDBOX
from agentwatch.policy.compile.confinement import SandboxLimits
from agentwatch.policy.tables import TargetLiteral

MAX_LABELS = 64
_START_POLLS = 200  # of a millisecond each; a fork that never starts a program uses them all
# The shim does not see the threads that a C library starts, so a grant is not let go at once.
_SPARED = 256


class Slots:
    """A run's lock is held by the caller of each method but the two that start with `let_`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # Oldest first: a thread that still carries an ended call's tag keeps its attribution.
        self.free = collections.deque(range(1, abi.MAX_CALLS))

    def grant(
        self, run: LiveRun, call: LiveCall, seal: tuple[int, int], labels: int, refuses: int
    ) -> int:
        """Gives the token's secret. `seal` is the slot and number that the opener is sealed to."""
        engine, literals, depth = self._engine, 0, 1
        if seal[1]:
            limit = engine.calls[seal[0]]
            if limit.no == seal[1]:
                depth, refuses = limit.depth + 1, refuses | limit.refuses
                labels |= limit.labels
        if depth > abi.MAX_DEPTH:
            raise AgentwatchError(f"processes and calls nest deeper than {abi.MAX_DEPTH}")
        profile = generations.profile_offset(engine, run, call.generation, call.profile)
        if call.literals:
            if run.names:
                run.names.expect_arguments(e for e in call.literals if isinstance(e, TargetLiteral))
            literals = engine.arena.put_literals(upload.pack_literals(call.literals))
        try:
            call.slot = self.free.popleft()
        except IndexError:
            if literals:
                engine.arena.release_literals(literals)
            raise AgentwatchError(f"all {abi.MAX_CALLS} calls of this machine are open") from None
        secret = int.from_bytes(os.urandom(8), "little")
        engine.calls[call.slot].no = 0  # so that no old tag sees half of the new entry
        entry = abi.CallEntry(
            run=run.no,
            secret=secret,
            profile=profile,
            literals=literals,
            literal_count=len(call.literals),
            limit_slot=seal[0],
            limit_no=seal[1],
            depth=depth,
            labels=labels,
            refuses=refuses,
        )
        # An assignment would have ctypes keep an object for each slot.
        ctypes.memmove(ctypes.byref(engine.calls[call.slot]), bytes(entry), ctypes.sizeof(entry))
        engine.calls[call.slot].no = call.no
        if labels:
            engine.runs[run.slot].labelled = 1
        self.lend(run, call, call.server)
        call.granted = True
        return secret

    def lend(self, run: LiveRun, call: LiveCall, server: int) -> None:
        """From now on the MCP server with that pid acts as the call. With 0, none does."""
        servers, served = self._engine.servers, (call.slot, call.no)
        if call.server and servers.get(run.no, call.server) == served:
            servers.discard(run.no, call.server)
        call.server = server
        if server:
            servers.put((run.no, server), served)

    def is_troubled(self, call: LiveCall) -> bool:
        return bool(self._engine.calls[call.slot].troubles)

    def limit(self, run: LiveRun, call: LiveCall, limits: SandboxLimits) -> None:
        """Holds an open call to the limits of an agent's sandbox from now on."""
        policy = call.generation
        if call.profile.scopes[0].where != SANDBOX:
            call.profile = policy.compiled.limited(call.profile, limits)
            offset = generations.profile_offset(self._engine, run, policy, call.profile)
            self._engine.calls[call.slot].profile = offset

    def let_children_start(self, call: LiveCall) -> None:
        """`Popen`, and a shell's `&`, return before the kernel has judged the child's program."""
        entry = self._engine.calls[call.slot]
        for _ in range(0 if call.background else _START_POLLS):
            if not entry.unstarted:
                return
            time.sleep(0.001)

    def let_go(self, run: LiveRun, tokens: Iterable[tuple[int, int]]) -> None:
        """Of background calls whose threads, tasks and pool items have finished."""
        for slot, secret in tokens:
            if not 0 < slot < abi.MAX_CALLS or self._engine.calls[slot].secret != secret:
                continue
            with run.lock:
                call = run.calls.get(self._engine.calls[slot].no)
                if call and call.kept:
                    run.spared.append(call)
                    if len(run.spared) > _SPARED:
                        run.spared.pop(0).kept = False

    def end(self, run: LiveRun, call: LiveCall) -> None:
        self.lend(run, call, 0)
        goes_on = call.kept or (call.background and self._engine.calls[call.slot].sealed)
        if call.slot and not goes_on:
            self._revoke(call)

    def release(self, run: LiveRun, call: LiveCall, *, force: bool = False) -> bool:
        """Forgets an ended call, unless its work or another call still depends on it."""
        if call.slot:
            entry = self._engine.calls[call.slot]
            if (entry.sealed or call.limited or call.kept) and not force:
                return False
            self._revoke(call)
            if entry.literals:
                self._engine.arena.release_literals(entry.literals)
                entry.literals = 0
            self.free.append(call.slot)
            call.slot = 0
        if call.limit:
            call.limit.limited -= 1
        del run.calls[call.no]
        return True

    def _revoke(self, call: LiveCall) -> None:
        call.granted = False  # first: the proxy keeps a verdict until the kernel's entry changes
        self._engine.calls[call.slot].profile = 0
