"""Begins and ends tool calls: the gate first, then the record, then the grant."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator

from agentwatch.analysis.threats.signals import Signals
from agentwatch.core.client import CallOutcome
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.wire import Message
from agentwatch.daemon.calls import admitting, confining, failures, notices, oversized, requests
from agentwatch.daemon.calls.admitting import Admitted
from agentwatch.daemon.calls.approvals import Approvals, PendingApproval
from agentwatch.daemon.calls.asking import Asking
from agentwatch.daemon.calls.boundaries import tell_warden
from agentwatch.daemon.calls.intents import Intents
from agentwatch.daemon.calls.slots import MAX_LABELS, Slots
from agentwatch.daemon.recording import inference
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.sessions import parties
from agentwatch.daemon.sessions.histories import Histories, key_for
from agentwatch.daemon.state import saved
from agentwatch.daemon.state.live import LiveCall, LiveRun
from agentwatch.kernel.engine import Engine
from agentwatch.policy.judge.circumstances import PENDING, Circumstances, Tally, deed

MAX_RUN_CALLS = 4096  # open, or outlived by their processes
_POLL = 5.0
_SHARED_POLLS = 10  # in a second


class Calls:
    def __init__(
        self, layout: Layout, engine: Engine, journal: Journal, last_no: int, signals: Signals
    ) -> None:
        self._layout, self._engine, self._journal, self._signals = layout, engine, journal, signals
        self.numbers = itertools.count(last_no + 1)
        self.slots = Slots(engine)
        self.approvals = Approvals(journal)
        self.asking = Asking(layout, self.approvals)
        self.histories = Histories(layout.store, journal)
        self.intents = Intents(journal, self.approvals, self.numbers, self.histories)
        self._waiting: dict[str, tuple[Admitted, PendingApproval]] = {}  # by uid
        self.lingering: dict[int, tuple[LiveRun, LiveCall]] = {}
        self.ended: dict[int, tuple[LiveRun, LiveCall]] = {}  # until their ends are stored
        self.catch_up: Callable[[LiveRun], None] = lambda run: None  # with the kernel's events

    def begin(self, run: LiveRun, pid: int, message: Message) -> Message:
        with self.recording_limits(run, pid, message):
            return self.admit(run, pid, requests.parse_begin(message))

    @contextlib.contextmanager
    def recording_limits(self, run: LiveRun, pid: int, message: Message) -> Iterator[None]:
        try:
            yield
        except requests.OverLimit as error:
            self.refused(run, pid, message | {"reason": str(error)})
            raise

    def refused(self, run: LiveRun, pid: int, message: Message) -> Message:
        """Records a call that was blocked for its `reason` before the policy saw it."""
        tid = message.get("tid")
        task = self._engine.task(pid, tid) if type(tid) is int and 0 < tid < 1 << 31 else None
        record = oversized.begin_record(run, pid, task, message, str(message.get("reason")))
        with run.lock:
            if run.ending:
                return {}
            record["no"] = no = next(self.numbers)
            try:
                self._journal.add("call_begin", record, must=True)
            except AgentwatchError:
                self._engine.runs[run.slot].lost += 1
                return {}
            self.histories.note_change(key_for(run, record["session"]))
            ended = {"no": no, "ended": time.time_ns(), "outcome": "blocked", "complete": True}
            self._journal.add("call_end", ended, after=self._engine.feeds.place(run.no))
        return {}

    def unheard(self, run: LiveRun, reply: Message) -> None:
        """The asker has given up before this answer came, so its tool did not run."""
        if call := run.open.get(reply.get("uid", "")):
            self.close(run, call, "blocked")

    def settled(self, run: LiveRun, pid: int, message: Message) -> Message:
        """Which of these calls `wait` would answer at once. It waits a moment for the first."""
        given = message.get("uids")
        uids = (
            [uid for uid in given[:MAX_RUN_CALLS] if type(uid) is str]
            if type(given) is list
            else []
        )
        for _ in range(_SHARED_POLLS):
            waiting = ((uid, uid in run.open and self._waiting.get(uid)) for uid in uids)
            if found := [uid for uid, pair in waiting if not pair or pair[1].settled.is_set()]:
                break
            time.sleep(1 / _SHARED_POLLS)
        return {"uids": found}

    def admit(self, run: LiveRun, pid: int, request: requests.Begin) -> Message:
        self.slots.let_go(run, request.finished)
        task = self._engine.task(pid, request.tid)
        if task is None or task.run != run.no:
            raise AgentwatchError(f"thread {request.tid} is not one of the asking process")
        if len(run.calls) >= MAX_RUN_CALLS:
            self.catch_up(run)
            self._release_lingering()
            if len(run.calls) >= MAX_RUN_CALLS:
                raise requests.OverLimit(f"this run has {MAX_RUN_CALLS} calls open already")
        claim = self.intents.claim(run.id, request.tool, request.id, request.args)
        party = parties.of_call(run, task, request.party, request.framework.over(claim.party))
        key, policy = key_for(run, party.session), run.policy
        with self.histories.turn(key, run, policy.compiled.reads_history) as turn:
            circumstances = Circumstances(party, turn.tally)
            admitted = admitting.decide(
                run, task, request, policy, circumstances, claim, self._signals, self.approvals
            )
            admission = admitted.admission
            with run.lock:
                call = self._open(run, admitted)
                turn.add(admitted.record)
                if admission.wait is not None:
                    approval = PendingApproval.of(admitted.record, run.id, admission.wait)
                    approval.on_settled = functools.partial(
                        self.histories.note_settled, key, call.no
                    )
                    if policy.compiled.reads_history:
                        approval.review = functools.partial(self._review, run, admitted)
                    self._waiting[call.uid] = admitted, approval
                    self.approvals.add(approval)
                    return {"pending": True, "uid": call.uid}
                reply = self._answer(run, call, admitted, admission.decision, admission.reason)
        tell_warden(self._layout, self._engine, run)
        return reply

    @contextlib.contextmanager
    def _review(self, run: LiveRun, admitted: Admitted) -> Iterator[str | None]:
        """Why a waiting call may no longer run. Its session's next call waits for the answer."""
        party, request = admitted.party, admitted.request
        itself = Tally([deed(request.tool, request.role, PENDING)])
        with self.histories.turn(key_for(run, party.session), run) as turn:
            yield admitted.admission.objection_now(
                Circumstances(party, lambda: turn.tally() - itself)
            )

    def wait(self, run: LiveRun, pid: int, message: Message) -> Message:
        call = self._own_call(run, pid, message)
        waiting = self._waiting.get(call.uid) if call else None
        if not call or not waiting:
            raise AgentwatchError("the call no longer waits: the daemon restarted, or it was ended")
        admitted, approval = waiting
        if not self.approvals.wait(approval, _POLL):
            return {"pending": True, "uid": call.uid}
        with run.lock:
            if not self._waiting.pop(call.uid, None):
                raise AgentwatchError("the call no longer waits")
            reply = self._answer(run, call, admitted, approval.decision, approval.reason)
        tell_warden(self._layout, self._engine, run)
        return reply

    def piece(self, run: LiveRun, pid: int, message: Message) -> Message:
        """Labels part of a result. The whole is screened at the call's end."""
        call, text = self._own_call(run, pid, message), message.get("result")
        if call is not None and type(text) is str:
            labels = run.label_names(self._engine.calls[call.slot].labels)
            self._signals.on_end(run.id, call.tool, call.uid, labels, text, call.party.session)
        return {}

    def end(self, run: LiveRun, pid: int, message: Message) -> Message:
        call = self._own_call(run, pid, message)
        if call is None:
            return {"breaches": [], "message": None}
        result = message.get("result")
        outcome, digest = requests.outcome(message), requests.name(message, "result_sha256")
        self.slots.let_children_start(call)
        call.kept = call.background and message.get("keep") is True
        tell_warden(self._layout, self._engine, run, call.no)

        def notice() -> str | None:
            matter = call.breaches and failures.can_explain(call.breaches, outcome, result)
            return notices.for_the_model(call, run.audit) if matter else None

        text, error, told = result if type(result) is str else None, message.get("error"), None
        if call.generation.compiled.result_size(call.tool) and self.slots.is_troubled(call):
            self.catch_up(run)
            told = notice()
        if self.close(
            run, call, outcome, digest, text, error if type(error) is str else None, told
        ):
            self.catch_up(run)
        return {"breaches": call.breaches, "message": told or notice()}

    def close(
        self,
        run: LiveRun,
        call: LiveCall,
        outcome: CallOutcome | None,
        digest: str | None = None,
        result: str | None = None,
        error: str | None = None,
        notice: str | None = None,
    ) -> bool:
        """Ends the grant and records the end. True if the kernel saw trouble in the call."""
        policy = call.generation.compiled
        stored = policy.stored_result(call.tool, result or error)
        if notice and policy.result_size(call.tool):
            stored["notice"] = notice
        with run.lock:
            if run.open.pop(call.uid, None) is None:
                return False
            if waiting := self._waiting.pop(call.uid, None):
                self.approvals.withdraw(waiting[1])
                outcome = "blocked"
            self.slots.end(run, call)
            entry = self._engine.calls[call.slot]  # slot 0 is all zeros
            labels, troubled = run.label_names(entry.labels), bool(entry.troubles)
            record = {
                "no": call.no,
                "ended": time.time_ns(),
                "outcome": outcome,
                "result_sha256": digest,
                "complete": self._engine.runs[run.slot].lost == call.lost_before,
                "signals": self._signals.on_end(
                    run.id, call.tool, call.uid, labels, result, call.party.session
                ),
                "labels": labels,
                **stored,
            }
            self.ended[call.no] = run, call
            self._journal.add("call_end", record, after=self._engine.feeds.place(run.no))
            return troubled

    def tell_claims(self, run: LiveRun, ended: int | None = None) -> None:
        """After a window has opened or closed."""
        with run.lock:
            inference.forget_ended(run)
        tell_warden(self._layout, self._engine, run, ended, always=True)

    def close_all(self, run: LiveRun, pid: int | None = None) -> None:
        """The calls that a process, or the whole run, has left open."""
        if pid is None:
            self.intents.end_all(run_id=run.id)
        for call in list(run.open.values()):
            if pid in (None, call.pid):
                self.close(run, call, "killed")
        for call in list(run.calls.values()):
            if pid in (None, call.pid):
                call.kept = False

    def end_is_stored(self, no: int) -> None:
        if pair := self.ended.pop(no, None):
            self._release(*pair)

    def sweep(self) -> None:
        self.asking.sweep()
        self._release_lingering()

    def _release_lingering(self) -> None:
        for run, call in list(self.lingering.values()):
            self._release(run, call)

    def _release(self, run: LiveRun, call: LiveCall) -> None:
        with run.lock:
            if call.no not in run.calls or self.slots.release(run, call):
                self.lingering.pop(call.no, None)
            else:
                self.lingering[call.no] = run, call

    def _open(self, run: LiveRun, admitted: Admitted) -> LiveCall:
        """Puts the call on record. It has no grant yet."""
        if run.ending:
            raise AgentwatchError("the run has ended")
        record, admission, request = admitted.record, admitted.admission, admitted.request
        self._learn_labels(run, (*admission.labels, *admission.gate.refuses))
        record["no"] = no = next(self.numbers)
        self._journal.add("call_begin", record, must=True)
        if admission.approver:
            self.approvals.record(no, admission.decision, admission.reason, admission.approver)
        call = run.calls[no] = run.open[admitted.uid] = LiveCall(
            no=no,
            uid=admitted.uid,
            id=admitted.id,
            tool=request.tool,
            pid=0 if "attribution" in record else admitted.task.pid,
            generation=admitted.policy,
            profile=admitted.profile,
            literals=admission.literals,
            limit=run.calls.get(admitted.task.seal),
            background=admission.gate.background,
            lost_before=self._engine.runs[run.slot].lost,
            server=request.server,
            party=admitted.party,
            span=admitted.span,
        )
        if call.limit:
            call.limit.limited += 1
        return call

    def _answer(
        self, run: LiveRun, call: LiveCall, admitted: Admitted, verdict: str, reason: str | None
    ) -> Message:
        blocked = verdict == "block" and not run.audit
        reply: Message = {"decision": verdict, "reason": reason, "uid": call.uid, "id": call.id}
        reply["blocked"] = blocked
        if blocked:
            self.close(run, call, "blocked")
            return reply
        admission = admitted.admission
        decision, seal = admission.gate, (admitted.task.seal_slot, admitted.task.seal)
        labels, refuses = run.label_bits(admission.labels), run.label_bits(decision.refuses)
        try:
            secret = self.slots.grant(run, call, seal, labels, refuses)
        except (AgentwatchError, OSError) as error:
            self.approvals.record(call.no, "block", str(error), None)
            self.histories.note_change(key_for(run, call.party.session))
            self.close(run, call, "blocked")
            return reply | {"decision": "block", "reason": str(error), "blocked": True}
        reply.update(token=[call.slot, secret], background=call.background)
        reply["traceparent"] = str(admitted.span)
        reply |= confining.orders(run, call, decision, admitted.request.cached)
        if run.labels or any(tool.taints for tool in admission.rulebook.bound.tools.values()):
            reply["labelling"] = True
        if admission.rulebook.result_size(call.tool):
            reply["stores_result"] = True
        if admission.clamped is not None:
            reply["args"] = admission.clamped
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
                    raise requests.OverLimit(f"a run can use at most {MAX_LABELS} labels")
                run.labels.append(label)
                saved.save(self._layout, run)
