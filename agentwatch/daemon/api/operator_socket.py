"""The operator's socket: for root, and for no process in a run."""

import functools
import os
import select
import socket
from collections.abc import Callable

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.wire import Message
from agentwatch.daemon.api.gateway_requests import GatewayConnection
from agentwatch.daemon.api.parts import DaemonParts
from agentwatch.daemon.api.sockets import answer, refuse
from agentwatch.daemon.calls import notices
from agentwatch.daemon.recording import gaps
from agentwatch.daemon.recording.recorder import NO_RUN
from agentwatch.daemon.runs.lifetime import SUPERVISOR_GRACE
from agentwatch.daemon.runs.registry import KILLED_EXIT_CODE
from agentwatch.daemon.state import killing
from agentwatch.daemon.state.live import LiveRun
from agentwatch.store.write.incidents.actions import action_record

_STORE_WAIT = 60.0
_FAILING_STORE_WAIT = 20.0
_STOP_WAIT = 15.0
# Whoever gave up on one of these was told that it failed.
_ONLY_IF_AWAITED = (
    *("approve", "reject", "reload", "prepare", "shutdown", "gateway_begin", "attach", "detach"),
)


class Operator:
    """One connection. It keeps a transient daemon up from `prepare` or `hold` until it is done."""

    def __init__(self, daemon: DaemonParts, pid: int) -> None:
        self._daemon, self._pid = daemon, pid
        self._prepared: list[LiveRun] = []
        self._holds = False
        self._gateway = GatewayConnection(daemon)
        self._handlers: dict[str, Callable[[Message], Message]] = {
            "ping": lambda message: {},
            "status": self._status,
            "hold": self._hold,
            "release": self._release,
            "prepare": self._prepare,
            "start": self._start,
            "finish": self._finish,
            "attach": self._attach,
            "detach": self._detach,
            "stop": self._stop,
            "reload": self._reload,
            "ask": self._ask,
            "approvals": self._approvals,
            "approve": self._decide,
            "reject": self._decide,
            "flush": self._flush,
            "take_in": self._take_in,
            "shutdown": self._shutdown,
        }

    @classmethod
    def admit(
        cls, daemon: DaemonParts, pid: int, uid: int
    ) -> Callable[[socket.socket], None] | None:
        if uid != 0 or killing.run_id_of(pid):
            return None
        if run := killing.run_of(pid, list(daemon.runs.live.values())):
            why = f"this command is inside run {run.id}, and no run may use the daemon's commands"
            return functools.partial(refuse, why)
        return cls(daemon, pid).converse

    def converse(self, peer: socket.socket) -> None:
        try:
            while True:
                message = wire.receive(peer)
                op = str(message.get("op"))
                if op in _ONLY_IF_AWAITED and _has_hung_up(peer):
                    return
                if op in ("prepare", "hold") and not self._take_hold():
                    return  # this daemon is leaving; the client starts the next
                wire.send(peer, self._handle(op, message))
        finally:
            self._gateway.close()
            for run in self._prepared:
                self._abandon(run)
            self._drop_hold()

    def _handle(self, op: str, message: Message) -> Message:
        if op.startswith("gateway_"):
            return answer(lambda: self._gateway.handle(op, message))
        if op not in self._handlers:
            return {"error": f"this daemon knows no request {op!r}; restart it after an upgrade"}
        return answer(lambda: self._handlers[op](message))

    def _abandon(self, run: LiveRun) -> None:
        """Ends a run whose supervisor has hung up. The run's init dies with the supervisor."""
        if not self._daemon.lifetime.leaving.is_set():
            self._daemon.runs.finish(run, KILLED_EXIT_CODE if run.init else None)
            self._daemon.recorder.wake()

    def _take_hold(self) -> bool:
        self._holds = self._holds or self._daemon.lifetime.hold()
        return self._holds

    def _drop_hold(self) -> None:
        if self._holds:
            self._holds = False
            self._daemon.lifetime.let_go()

    def _run(self, message: Message) -> LiveRun:
        run = self._daemon.runs.find(message.get("run"))
        if run is None:
            raise AgentwatchError(f"run {message.get('run')} is not running")
        return run

    def _status(self, message: Message) -> Message:
        daemon = self._daemon
        fault = daemon.scribe.fault()
        running, feeds = list(daemon.runs.live.values()), list(daemon.engine.feeds.open.values())
        return {
            "pid": os.getpid(),
            "engine": daemon.engine.name,
            "attached_as": daemon.engine.variant,
            "serves_wardens": daemon.engine.has_judge,
            "passed_over": daemon.passed_over,
            "lost": daemon.runs.lost + sum(map(daemon.runs.lost_by, running)),
            "interrupted": sum(daemon.engine.runs[run.slot].interrupted for run in running),
            "runs": [run.id for run in running],
            "attached": {run.id: run.cgroup.path for run in running if run.attachment},
            "events": daemon.recorder.events,
            "ring_bytes": sum(feed.produced - feed.stored for feed in feeds),
            "paused": [run.id for run in running if daemon.engine.feeds.is_paused(run.no)],
            **daemon.calls.approvals.status(),
            "store_error": fault and fault.text,
            "store_fault": fault and fault.kind,
            "lost_unknown": [run.id for run in running if gaps.has_any(run)],
            "keep_for": daemon.upkeep.pruner.limits.keep_for,
            "max_size": daemon.upkeep.pruner.limits.max_size,
            "prune_error": daemon.upkeep.pruner.error,
            "transient": daemon.lifetime.transient,
            "state_dir": daemon.layout.root,
        }

    def _hold(self, message: Message) -> Message:
        return {"pid": os.getpid()}

    def _release(self, message: Message) -> Message:
        self._gateway.close()
        try:
            self._flush(message, NO_RUN)
        finally:
            self._drop_hold()
        return {"leaving": os.getpid() if self._daemon.lifetime.leave_if_unneeded() else None}

    def _prepare(self, message: Message) -> Message:
        reply = self._daemon.runs.prepare(message)
        if "wanted" in reply:  # no run yet: the supervisor is to come back with these secrets
            return reply
        self._prepared.append(self._run(reply))
        self._daemon.recorder.wake()
        return reply

    def _start(self, message: Message) -> Message:
        self._daemon.runs.start(self._run(message), message["init"], message.get("proxy"))
        return {}

    def _finish(self, message: Message) -> Message:
        daemon = self._daemon
        try:
            if run := daemon.runs.find(message["run"]):
                daemon.intake.wrap_up(run)
                daemon.runs.finish(run, message["exit_code"])
            self._flush(message, run.no if run else NO_RUN)
            bound = run.policy.compiled.bound if run else None
            count_blocked = "block" in message.get("fail_on", ())
            reply = notices.of_run(daemon.layout, message["run"], bound, count_blocked)
            reply = notices.of_wiring(daemon.layout, run, reply) if run else reply
        finally:
            daemon.intake.wake()
            self._drop_hold()
        return reply | {"leaving": os.getpid() if daemon.lifetime.leave_if_unneeded() else None}

    def _attach(self, message: Message) -> Message:
        daemon = self._daemon
        if daemon.lifetime.transient:
            raise AgentwatchError(
                "attaching needs a standing daemon, and this one was started by a run, with which "
                "it will leave. Start one with `agentwatch daemon` once that has ended"
            )
        try:
            return daemon.registrar.attach(message, self._pid)
        finally:
            daemon.recorder.wake()

    def _detach(self, message: Message) -> Message:
        run = self._run(message)
        self._daemon.registrar.detach(run, message)
        self._daemon.recorder.drain(_STOP_WAIT, run.no, 1.0)
        return {}

    def _stop(self, message: Message) -> Message:
        daemon = self._daemon
        run = daemon.runs.find(message["run"]) if message.get("is_killed") else self._run(message)
        if run:
            daemon.lifetime.stop_runs(runs=[run])
            daemon.recorder.drain(_STOP_WAIT, run.no, 1.0)
        return {}

    def _reload(self, message: Message) -> Message:
        run = self._run(message)
        reply = self._daemon.runs.reload(run, message["policy"], message["cwd"])
        if reply["ok"]:
            said = run.policy.compiled.sha256, message.get("user", "root"), message.get("why")
            record = action_record("reload", *said, run=run.no, file=message["policy"])
            self._daemon.journal.add(*record)
        self._daemon.recorder.flush(_STOP_WAIT, run.no)
        return reply

    def _ask(self, message: Message) -> Message:
        return {
            "answers": self._daemon.calls.asking.answers(self._run(message), message["actions"])
        }

    def _approvals(self, message: Message) -> Message:
        return {"approvals": self._daemon.calls.approvals.listing()}

    def _decide(self, message: Message) -> Message:
        approve = message["op"] == "approve"
        terms = message.get("for", "once"), message.get("under"), message.get("why")
        self._daemon.calls.approvals.decide(message["id"], approve, message["approver"], *terms)
        return {}

    def _flush(self, message: Message, run: int | None = None) -> Message:
        recorder = self._daemon.recorder
        if run is None:
            recorder.traffic.collect()
        is_killed = message.get("exit_code") == KILLED_EXIT_CODE  # then nobody is kept waiting
        wait = message.get("timeout", _STORE_WAIT)
        if why := recorder.drain(wait, run, 1.0 if is_killed else _FAILING_STORE_WAIT):
            raise AgentwatchError(f"the store has not taken the last records yet: {why}")
        return {}

    def _take_in(self, message: Message) -> Message:
        self._daemon.intake.catch_up()
        return {}

    def _shutdown(self, message: Message) -> Message:
        if message.get("stop_runs"):
            self._daemon.registrar.detach_all(message)
            has_waited = message.get("if_stored")  # for the supervisors to report
            self._daemon.lifetime.stop_runs(1.0 if has_waited else SUPERVISOR_GRACE)
        if message.get("if_stored") and (why := self._daemon.recorder.drain()):
            raise AgentwatchError(why)
        self._daemon.lifetime.leave()
        return {"pid": os.getpid()}


def _has_hung_up(peer: socket.socket) -> bool:
    state = select.poll()
    state.register(peer, select.POLLHUP)
    return bool(state.poll(0))
