"""Puts the daemon's parts together, tidies up while it runs, and takes them apart."""

import functools
import logging
import os
import resource
import signal
import socket
import threading
import time

from agentwatch.analysis.threats.signals import Signals
from agentwatch.core.layout import Layout
from agentwatch.daemon import memory
from agentwatch.daemon.agents.desk import AgentDesk
from agentwatch.daemon.api.operator_socket import Operator
from agentwatch.daemon.api.parts import DaemonParts
from agentwatch.daemon.api.sockets import Listener, RunSocket
from agentwatch.daemon.attached.registrar import Registrar
from agentwatch.daemon.calls.open_calls import Calls
from agentwatch.daemon.recording import recorder
from agentwatch.daemon.recording.intake import Intake
from agentwatch.daemon.recording.journal import Journal, JournalEntry
from agentwatch.daemon.recording.storing.limits import StoreLimits
from agentwatch.daemon.recording.storing.scribe import Scribe
from agentwatch.daemon.recording.storing.upkeep import Upkeep
from agentwatch.daemon.runs import adoption
from agentwatch.daemon.runs.lifetime import SUPERVISOR_GRACE, Lifetime
from agentwatch.daemon.runs.registry import Runs
from agentwatch.daemon.runs.skips import SkipGuard
from agentwatch.kernel import loader
from agentwatch.kernel.engine import Engine
from agentwatch.store.write.writer import Writer

_log = logging.getLogger(__name__)

_TICK = 0.25
_DETACH_AFTER = 0.5  # seconds with no run; attaching again costs a few milliseconds
_UNUSED_GRACE = 10.0  # seconds for whoever started a transient daemon to reach it
_LAST_FLUSH = 10.0
_RECORDER_EXIT = 1.0


class Daemon:
    def __init__(
        self, layout: Layout, engine: Engine, passed_over: dict[str, str], transient: bool
    ) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.layout, self.engine = layout, engine
        self._has_memory_to_free = False
        self._listeners: list[Listener] = []
        writer = Writer(layout)
        recorder.resume(self.engine, writer)
        self.journal = Journal(layout.journal, writer.position)
        last_run, last_call = adoption.last_numbers(layout, engine, writer, self.journal)
        self.signals = Signals(layout.live + "/results.db")
        self.calls = Calls(layout, self.engine, self.journal, last_call, self.signals)
        self.runs = Runs(layout, self.engine, self.journal, self.calls, last_run)
        self.runs.on_forget.append(self.signals.forget)
        self._scribe = Scribe(layout, writer, self.runs.live)
        self.recorder = recorder.Recorder(
            self.engine,
            self._scribe,
            self.journal,
            self.runs.live,
            self.calls.close_all,
            self._on_stored,
        )
        self.calls.catch_up = self.recorder.catch_up
        self.runs.on_finish.append(self.recorder.traffic.collect)
        self.intake = Intake(layout, self.journal, self.recorder, self.runs.live, last_run)
        self.runs.on_forget.append(self.intake.note_end)
        self._upkeep = Upkeep(layout, self._scribe, self.journal)
        self._skips = SkipGuard(engine, self.journal, self.runs.live)
        self.runs.on_finish.append(lambda run: self._skips.look())
        self.lifetime = Lifetime(self.runs, transient, self.intake.is_behind)
        self.registrar = Registrar(layout, engine, self.journal, self.runs)
        self.registrar.catch_up = self.recorder.catch_up
        self._parts = DaemonParts(
            layout=layout,
            engine=engine,
            passed_over=passed_over,
            journal=self.journal,
            recorder=self.recorder,
            scribe=self._scribe,
            upkeep=self._upkeep,
            intake=self.intake,
            calls=self.calls,
            runs=self.runs,
            registrar=self.registrar,
            lifetime=self.lifetime,
        )
        adoption.adopt(layout, self.engine, writer, self.journal, self.runs, self.calls)
        for run in list(self.runs.live.values()):
            if run.attachment:
                self.registrar.resume(run)
        # Not before: if adoption fails, the previous release must still be able to use the store.
        writer.migrate()
        for run in self.runs.live.values():
            self.recorder.signals.recall(layout, run)
            self.recorder.alerts.recall(layout, run)
        self.recorder.start()
        self.intake.start()

    def serve(self, stops: set[signal.Signals], limits: StoreLimits) -> None:
        """Serves until the daemon is to leave. The caller has blocked the signals in `stops`."""
        threading.Thread(target=self._leave_on, args=(stops,), daemon=True).start()
        self.engine.settings.daemon_pid = os.getpid()
        layout = self.layout
        agents = AgentDesk(layout, self.engine, self.runs, self.calls)
        admit = RunSocket(layout, self.runs, self.calls, agents).admit
        self.registrar.listen = lambda path: Listener(path, 0o666, admit)
        self._listeners = [
            Listener(layout.run_socket, 0o666, admit),
            Listener(layout.operator_socket, 0o600, functools.partial(Operator.admit, self._parts)),
        ]
        _log.info("ready: engine %s, state in %s", self.engine.variant, layout.root)
        self._upkeep.start(limits)
        _notify_service_manager()
        memory.settle()
        started = time.monotonic()
        while not self.lifetime.leaving.wait(_TICK):
            self._tidy_up()
            if self.lifetime.was_held or time.monotonic() - started > _UNUSED_GRACE:
                self.lifetime.leave_if_unneeded()

    def close(self) -> None:
        """Leaves live runs enforced for the next daemon. If there are none, unloads the engine."""
        self.lifetime.leave()
        for listener in self._listeners:
            listener.close()
        self.registrar.stop_listening()
        self.recorder.traffic.collect()
        stored = not self.recorder.drain(_LAST_FLUSH)
        if stored:
            self.intake.stop()
        self._upkeep.stop()
        if self.recorder.stop(_RECORDER_EXIT):
            self._scribe.close()
        with self.runs.lock:
            self.engine.settings.daemon_pid = 0
            if self.runs.live or not stored:
                _log.info("leaving %d runs enforced for the next daemon", len(self.runs.live))
            else:
                self.engine.close()
                loader.unmount(self.layout.pins)

    def _leave_on(self, stops: set[signal.Signals]) -> None:
        signal.sigwait(stops)
        self.lifetime.leave()

    def _tidy_up(self) -> None:
        now = time.monotonic()
        self.calls.approvals.expire()
        self.calls.sweep()
        self._skips.look()
        self.recorder.traffic.tick()
        if self._has_memory_to_free:
            self._has_memory_to_free = False
            memory.give_back()
        for run in list(self.runs.live.values()):
            if run.attachment:
                self.registrar.tend(run)
            elif run.ending or adoption.is_init(run) or (not run.init and self.lifetime.holds):
                run.orphaned = None
            elif run.orphaned is None:
                run.orphaned = now
            elif now - run.orphaned > SUPERVISOR_GRACE:
                self.runs.finish(run, None)
        with self.runs.lock:
            idle = not self.runs.live and now - self.runs.idle_since > _DETACH_AFTER
            if idle and self.engine.attached:
                self.engine.detach()

    def _on_stored(self, entry: JournalEntry) -> None:
        if entry.kind == "call_end":
            self.calls.end_is_stored(entry.fields["no"])
        elif run := self.runs.live.get(entry.fields["no"]):
            self.runs.forget(run)
            self._has_memory_to_free = True


def _notify_service_manager() -> None:
    address = os.environ.pop("NOTIFY_SOCKET", None)
    if address:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", "\0" + address[1:] if address[0] == "@" else address)
