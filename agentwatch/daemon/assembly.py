"""Puts the daemon's parts together, keeps house while it runs, and takes them apart."""

import contextlib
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
from agentwatch.daemon.api.operator_socket import Operator
from agentwatch.daemon.api.sockets import Listener, RunSocket
from agentwatch.daemon.calls.open_calls import Calls
from agentwatch.daemon.recording import recorder
from agentwatch.daemon.recording.journal import Journal, JournalEntry
from agentwatch.daemon.runs import adoption
from agentwatch.daemon.runs.registry import Runs
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import loader
from agentwatch.kernel.engine import Engine
from agentwatch.store.write.writer import Writer

_log = logging.getLogger(__name__)

_TICK = 0.25
_DETACH_AFTER = 0.5  # without runs; attaching again costs a few milliseconds
_ORPHAN_GRACE = 5.0  # for a supervisor to come and report the exit code
_UNUSED_GRACE = 10.0  # for whoever started a transient daemon to reach it
_LAST_FLUSH = 10.0


class Daemon:
    def __init__(
        self, layout: Layout, engine: Engine, passed_over: dict[str, str], transient: bool
    ) -> None:
        self.layout, self.transient = layout, transient
        self.engine, self.passed_over = engine, passed_over
        self._holds = 0
        self._used = self._untidy = False
        self._leaving = threading.Event()
        self._listeners: list[Listener] = []
        self._writer = writer = Writer(layout)
        ring = self.engine.ring
        recorder.resume(self.engine, writer)
        self.journal = Journal(layout.journal, writer.position("journal"), lambda: ring.produced)
        last_run, last_call = adoption.last_numbers(writer, self.journal)
        self.signals = Signals(layout.live + "/results.db")
        self.calls = Calls(layout, self.engine, self.journal, last_call, self.signals)
        self.runs = Runs(layout, self.engine, self.journal, self.calls, last_run)
        self.runs.on_forget.append(self.signals.forget)
        self.recorder = recorder.Recorder(
            self.engine, writer, self.journal, self.runs.live, self.calls.close_all, self._on_stored
        )
        self.calls.catch_up = self.recorder.catch_up
        adoption.adopt(layout, self.engine, writer, self.journal, self.runs, self.calls)
        self.recorder.start()

    def serve(self, stops: set[signal.Signals]) -> None:
        """Until `leave` is called, or one of these blocked signals comes."""
        threading.Thread(target=self._leave_on, args=(stops,), daemon=True).start()
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.engine.settings.daemon_pid = os.getpid()
        layout = self.layout
        self._listeners = [
            Listener(layout.run_socket, 0o666, RunSocket(self.runs, self.calls).admit),
            Listener(layout.operator_socket, 0o600, functools.partial(Operator.admit, self)),
        ]
        _log.info("ready: engine %s, state in %s", self.engine.variant, layout.root)
        _notify_service_manager()
        memory.settle()
        started = time.monotonic()
        while not self._leaving.wait(_TICK):
            self._keep_house()
            if self._used or time.monotonic() - started > _UNUSED_GRACE:
                self.leave_if_unneeded()

    def hold(self) -> bool:
        with self.runs.lock:
            if self._leaving.is_set():
                return False
            self._holds += 1
            self._used = True
            return True

    def let_go(self) -> None:
        with self.runs.lock:
            self._holds -= 1

    def leave(self) -> None:
        self._leaving.set()

    def leave_if_unneeded(self) -> bool:
        with self.runs.lock:
            if self.transient and not self._holds and not self.runs.live:
                self.leave()
                return True
        return False

    def abandon(self, run: LiveRun) -> None:
        """Its supervisor has hung up without a word, and init dies with the supervisor."""
        if not self._leaving.is_set():
            self.runs.finish(run, 137 if run.init else None)
            self.recorder.wake()

    def stop_runs(self) -> None:
        running = list(self.runs.live.values())
        for run in running:
            run.cgroup.kill()
        deadline = time.monotonic() + (_ORPHAN_GRACE if self._listeners else 0)
        for run in running:
            if not run.gone.wait(max(0, deadline - time.monotonic())):
                self.runs.finish(run, 137)

    def close(self) -> None:
        """Live runs stay enforced, for the next daemon to adopt. With none, nothing is left."""
        self.leave()
        for listener in self._listeners:
            listener.close()
        stored = self.recorder.flush(_LAST_FLUSH)
        if self.recorder.stop(1):
            with contextlib.suppress(Exception):  # the store is full or locked
                self._writer.close()
        with self.runs.lock:
            self.engine.settings.daemon_pid = 0
            if self.runs.live or not stored:
                _log.info("leaving %d runs enforced for the next daemon", len(self.runs.live))
            else:
                self.engine.close()
                loader.unmount(self.layout.pins)

    def _leave_on(self, stops: set[signal.Signals]) -> None:
        signal.sigwait(stops)
        self.leave()

    def _keep_house(self) -> None:
        now = time.monotonic()
        self.calls.approvals.expire()
        self.calls.sweep()
        if self._untidy:
            self._untidy = False
            memory.give_back()
        for run in list(self.runs.live.values()):
            if run.ending or adoption.is_init(run) or (not run.init and self._holds):
                run.orphaned = None
            elif run.orphaned is None:
                run.orphaned = now
            elif now - run.orphaned > _ORPHAN_GRACE:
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
            self._untidy = True


def _notify_service_manager() -> None:
    address = os.environ.pop("NOTIFY_SOCKET", None)
    if address:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", "\0" + address[1:] if address[0] == "@" else address)
