"""Begins and ends tool calls: the gate first, then the record, then the grant."""

import itertools
import time
from collections.abc import Callable, Iterable

from agentwatch.analysis.threats.signals import Signals
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.wire import Message
from agentwatch.daemon.calls import admitting, notices, requests
from agentwatch.daemon.calls.admitting import Ruling
from agentwatch.daemon.calls.approvals import Approvals, PendingApproval
from agentwatch.daemon.calls.intents import Intents
from agentwatch.daemon.calls.slots import MAX_LABELS, Slots
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.state import saved
from agentwatch.daemon.state.live import LiveCall, LiveRun
from agentwatch.kernel.engine import Engine

MAX_RUN_CALLS = 4096  # open, or outlived by their processes
_POLL = 5.0


class Calls:
    def __init__(
        self, layout: Layout, engine: Engine, journal: Journal, last_no: int, signals: Signals
    ) -> None:
        self._layout, self._engine, self._journal, self._signals = layout, engine, journal, signals
        self.numbers = itertools.count(last_no + 1)
        self.slots = Slots(engine)
        self.approvals = Approvals(journal)
        self.intents = Intents(journal, self.approvals, self.numbers)
        self.lingering: dict[int, tuple[LiveRun, LiveCall]] = {}
        self.ended: dict[int, tuple[LiveRun, LiveCall]] = {}  # until their ends are stored
        self.catch_up: Callable[[], None] = lambda: None  # with the kernel's events

    def begin(self, run: LiveRun, pid: int, message: Message) -> Message:
        request = requests.parse_begin(message)
        task = self._engine.task(pid, request.tid)
        if task is None or task.run != run.no:
            raise AgentwatchError(f"thread {request.tid} is not one of the asking process")
        if len(run.calls) >= MAX_RUN_CALLS:
            self.catch_up()
            if len(run.calls) >= MAX_RUN_CALLS:
                raise AgentwatchError(f"this run has {MAX_RUN_CALLS} calls open already")
        ruling = admitting.rule(run, task, request, self._signals, self.intents, self.approvals)
        record = ruling.record
        with run.lock:
            call = self._open(run, ruling)
            if not record["pending"]:
                return self._answer(run, call, ruling, record["decision"], record["reason"])
            shown = {key: record[key] for key in ("tool", "role", "args", "decision", "reason")}
            timeout = ruling.decision.approval or 0
            ruling.approval = PendingApproval(
                call.no, call.uid, call.id, run.id, timeout=timeout, **shown
            )
            call.waiting = ruling
            self.approvals.add(ruling.approval)
            return {"pending": True, "uid": call.uid}

    def wait(self, run: LiveRun, pid: int, message: Message) -> Message:
        call = self._own_call(run, pid, message)
        ruling = call.waiting if call else None
        if not call or not ruling or not ruling.approval:
            raise AgentwatchError("the call no longer waits: the daemon restarted, or it was ended")
        if not self.approvals.wait(ruling.approval, _POLL):
            return {"pending": True, "uid": call.uid}
        with run.lock:
            if call.waiting is None:
                raise AgentwatchError("the call no longer waits")
            call.waiting = None
            return self._answer(run, call, ruling, ruling.approval.decision, ruling.approval.reason)

    def end(self, run: LiveRun, pid: int, message: Message) -> Message:
        call = self._own_call(run, pid, message)
        if call is None:
            return {"breaches": [], "message": None}
        result = message.get("result")
        digest = requests.name(message, "result_sha256")
        self.slots.let_children_start(call)
        troubled = self.close(run, call, digest, result if type(result) is str else None)
        if troubled:
            self.catch_up()
        told = notices.for_the_model(call, run.audit) if call.breaches else None
        return {"breaches": call.breaches, "message": told}

    def close(
        self, run: LiveRun, call: LiveCall, digest: str | None = None, result: str | None = None
    ) -> bool:
        """Ends the grant and records the end. True if the kernel saw trouble in the call."""
        with run.lock:
            if run.open.pop(call.uid, None) is None:
                return False
            if call.waiting and call.waiting.approval:
                self.approvals.withdraw(call.waiting.approval)
                call.waiting = None
            self.slots.end(run, call)
            entry = self._engine.calls[call.slot]  # slot 0 is all zeros
            labels, troubled = run.label_names(entry.labels), bool(entry.troubles)
            record = {
                "no": call.no,
                "ended": time.time_ns(),
                "result_sha256": digest,
                "complete": self._engine.runs[run.slot].lost == call.lost_before,
                "signals": self._signals.on_end(run.id, call.tool, call.uid, labels, result),
                "labels": labels,
            }
            self.ended[call.no] = run, call
            self._journal.add("call_end", record)
            return troubled

    def close_all(self, run: LiveRun, pid: int | None = None) -> None:
        """The calls that a process, or the whole run, has left open."""
        if pid is None:
            self.intents.end_all(run_id=run.id)
        for call in list(run.open.values()):
            if pid in (None, call.pid):
                self.close(run, call)

    def end_is_stored(self, no: int) -> None:
        if pair := self.ended.pop(no, None):
            self._release(*pair)

    def sweep(self) -> None:
        for run, call in list(self.lingering.values()):
            self._release(run, call)

    def _release(self, run: LiveRun, call: LiveCall) -> None:
        with run.lock:
            if call.no not in run.calls or self.slots.release(run, call):
                self.lingering.pop(call.no, None)
            else:
                self.lingering[call.no] = run, call

    def _open(self, run: LiveRun, ruling: Ruling) -> LiveCall:
        """Puts the call on record. It has no grant yet."""
        if run.ending:
            raise AgentwatchError("the run has ended")
        record, decision = ruling.record, ruling.decision
        self._learn_labels(run, (*record["taints"], *decision.refuses))
        record["no"] = no = next(self.numbers)
        self._journal.add("call_begin", record, must=True)
        if ruling.approver:
            self.approvals.record(no, record["decision"], record["reason"], ruling.approver)
        call = run.calls[no] = run.open[record["uid"]] = LiveCall(
            no=no,
            uid=record["uid"],
            id=record["id"],
            tool=record["tool"],
            pid=record["pid"],
            generation=ruling.policy,
            profile=decision.profile,
            literals=decision.literals,
            limit=run.calls.get(ruling.task.seal),
            background=decision.background,
            lost_before=self._engine.runs[run.slot].lost,
            server=ruling.request.server,
        )
        if call.limit:
            call.limit.limited += 1
        return call

    def _answer(
        self, run: LiveRun, call: LiveCall, ruling: Ruling, verdict: str, reason: str | None
    ) -> Message:
        blocked = verdict == "block" and not run.audit
        reply: Message = {"decision": verdict, "reason": reason, "uid": call.uid, "id": call.id}
        reply["blocked"] = blocked
        if blocked:
            self.close(run, call)
            return reply
        decision, seal = ruling.decision, (ruling.task.seal_slot, ruling.task.seal)
        labels, refuses = run.label_bits(ruling.record["taints"]), run.label_bits(decision.refuses)
        try:
            secret = self.slots.grant(run, call, seal, labels, refuses)
        except (AgentwatchError, OSError) as error:
            self.approvals.record(call.no, "block", str(error), None)
            self.close(run, call)
            return reply | {"decision": "block", "reason": str(error), "blocked": True}
        key = None if run.trees is None else f"{call.generation.no}:{call.profile.key}"
        reply.update(token=[call.slot, secret], isolate=decision.isolate, trees_key=key)
        reply["drop_env"] = [] if run.audit else decision.drop_env
        if key:
            reply["extra_trees"] = decision.trees
            if key not in ruling.request.cached:
                reply["trees"] = call.profile.trees
        if verdict == "constrain" and not run.audit:
            reply["args"] = decision.args
        return reply

    def _own_call(self, run: LiveRun, pid: int, message: Message) -> LiveCall | None:
        call = run.open.get(requests.name(message, "uid") or "")
        if call and call.pid != pid:
            raise AgentwatchError("only the process that began a call may end it or wait for it")
        return call

    def _learn_labels(self, run: LiveRun, labels: Iterable[str]) -> None:
        for label in labels:
            if label not in run.labels:
                if len(run.labels) == MAX_LABELS:
                    raise AgentwatchError(f"a run can use at most {MAX_LABELS} labels")
                run.labels.append(label)
                saved.save(self._layout, run)
