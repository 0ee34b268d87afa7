"""The calls that models ask for at a gateway, and which of them a run goes on to execute."""

import functools
import hashlib
import json
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from agentwatch.analysis.threats.signals import signal
from agentwatch.core.client import CallOutcome
from agentwatch.core.party import NOBODY, Party
from agentwatch.core.wire import Message
from agentwatch.daemon.calls.approvals import Approvals, PendingApproval
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.sessions.histories import Histories, SessionTurn, key_for
from agentwatch.daemon.state.live import LiveRun
from agentwatch.policy.judge.circumstances import rows_of, tally_of
from agentwatch.records.call import Signal
from agentwatch.store.sessions import HistoryKey

# Of calls that are neither executed nor answered. Beyond these the oldest is ended.
MAX_OPEN = 4096
MAX_OPEN_BYTES = 16 << 20

_COPIED = ("no", "uid", "args", "constrained_args", "role", "policy_sha256", "started")


def fingerprint(args: dict[str, Any]) -> str:
    """Alike for 30, 30.0 and "30", as frameworks and `call --arg` convert between them."""
    texts = {
        name: value if isinstance(value, str) else json.dumps(_whole(value), sort_keys=True)
        for name, value in args.items()
    }
    return hashlib.sha256(json.dumps(texts, sort_keys=True).encode()).hexdigest()


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


class Claim(NamedTuple):
    signals: list[Signal]
    intent: Message | None = None  # the model's call, for the executed call's record
    approver: str | None = None  # who has approved this very call for this run
    party: Party = NOBODY  # whom the request to the model was for

    def beside(self, own: list[Signal]) -> list[Signal]:
        """The executed call's signals, and those of the model's call that add to them."""
        return own + [each for each in self.signals if each not in own]


@dataclass(eq=False)
class _Intent:
    record: Message
    fingerprint: str  # of the arguments that the client was given
    owner: object
    run: str | None
    approval: PendingApproval | None
    size: int

    def ruling(self) -> Message:
        if approval := self.approval:
            return {key: getattr(approval, key) for key in ("decision", "reason", "approver")}
        return {key: self.record.get(key) for key in ("decision", "reason", "approver")}

    def is_released(self) -> bool:
        return self.approval is None or (
            self.approval.settled.is_set() and self.approval.decision != "block"
        )


class Intents:
    def __init__(
        self, journal: Journal, approvals: Approvals, numbers: Iterator[int], histories: Histories
    ) -> None:
        self._histories = histories
        self._journal, self._approvals, self._numbers = journal, approvals, numbers
        self._lock = threading.RLock()
        self._open: dict[str, _Intent] = {}
        self._bytes = 0
        self._watched: set[str] = set()  # the runs that are known to use a gateway

    def watch(self, run: LiveRun | None) -> None:
        with self._lock:
            if run and not run.ending:
                self._watched.add(run.id)

    def history(self, run: LiveRun | None, session: str | None) -> Message:
        with self._histories.turn(key_for(run, session, "gateway"), run) as turn:
            try:
                return {"history": rows_of(turn.tally())}
            except ValueError as error:
                return {"unknown": str(error)}

    def begin(self, owner: object, run: LiveRun | None, message: Message) -> Message:
        """Records a call that a gateway has decided. Replies as `state` does.

        It is `stale`, and is not recorded, if it was decided by a history that has grown since.
        """
        key, seen = key_for(run, message["call"].get("session"), "gateway"), message.get("history")
        with self._histories.turn(key, run, message.get("reads_history", False)) as turn:
            try:
                is_stale = seen is not None and tally_of(seen) != +turn.tally()
            except ValueError:
                is_stale = True
            return {"stale": True} if is_stale else self._begin(owner, run, message, key, turn)

    def _begin(
        self,
        owner: object,
        run: LiveRun | None,
        message: Message,
        key: HistoryKey,
        turn: SessionTurn,
    ) -> Message:
        uid, timeout, blocked = os.urandom(8).hex(), message["approval"], message["blocked"]
        record = {**message["call"], "uid": uid, "origin": "gateway", "started": time.time_ns()}
        record["id"] = record["id"] or f"call_{uid[:8]}"
        size = len(json.dumps(record))
        with self._lock:
            run = None if run is None or run.ending else run
            run_id = run.id if run else None
            self.watch(run)
            if timeout is not None and self._approvals.is_full(run_id):
                record.update(decision="block", reason="too many calls wait for approval")
                timeout, blocked = None, True
            record.update(no=next(self._numbers), run=run and run.no, pending=timeout is not None)
            self._journal.add("call_begin", record, must=True)
            turn.add(record)
            approval = None
            if timeout is not None:
                approval = PendingApproval.of(record, run_id, timeout)
                approval.on_settled = functools.partial(
                    self._histories.note_settled, key, record["no"]
                )
                self._approvals.add(approval)
            self._open[uid] = _Intent(record, message["fingerprint"], owner, run_id, approval, size)
            self._bytes += size
            if blocked:
                self.end(uid, "blocked")
            while len(self._open) > MAX_OPEN or self._bytes > MAX_OPEN_BYTES:
                self.end(next(iter(self._open)), "killed")
        waits = approval is not None
        return {"uid": uid, "pending": waits, "blocked": blocked, "reason": record["reason"]}

    def state(self, uid: str) -> Message:
        """Whether a call still waits for its approval, and if not, whether it is blocked."""
        self._approvals.expire()
        with self._lock:
            intent = self._open.get(uid)
            if intent is None or intent.approval is None:
                reason = "it no longer waits for approval: its run ended, or the daemon restarted"
                return {"pending": False, "blocked": True, "reason": reason}
            if not intent.approval.settled.is_set():
                return {"pending": True}
            if blocked := not intent.is_released():
                self.end(uid, "blocked")
            return {"pending": False, "blocked": blocked, "reason": intent.approval.reason}

    def claim(self, run_id: str, tool: str, call_id: str | None, args: dict[str, Any]) -> Claim:
        """Pairs a call that a run is about to execute with the model's, which ends here."""
        if not self._open and run_id not in self._watched:
            return Claim([])
        executed = fingerprint(args)
        with self._lock:
            intent = self._match(run_id, tool, call_id, executed)
            if intent is None:
                never = signal("unrequested_call", "the model never asked for this call")
                return Claim([never] if run_id in self._watched else [])
            self._watched.add(run_id)
            self.end(intent.record["uid"], None)  # the executed call will have the outcome
        asked = {key: intent.record[key] for key in _COPIED if key in intent.record}
        asked |= intent.ruling()
        signals = list(intent.record["signals"])
        party = Party(intent.record.get("session"), intent.record.get("user"))
        party = party if intent.run == run_id else NOBODY
        if intent.fingerprint != executed:
            changed = signal("arguments_changed", "the model asked for it with other arguments")
            return Claim([*signals, changed], asked, party=party)
        return Claim(signals, asked, asked["approver"] if intent.run == run_id else None, party)

    def _match(self, run: str, tool: str, call_id: str | None, executed: str) -> _Intent | None:
        """By id. A run's own calls also by arguments, or by tool alone for a call with no id."""
        best, best_score = None, (False, False, False)
        for intent in self._open.values():
            if intent.record["tool"] != tool or not intent.is_released():
                continue
            own, same_id = intent.run == run, intent.record["id"] == call_id
            score = (same_id, own, intent.fingerprint == executed)
            fits = (same_id or score[2] or not call_id) if own else (same_id and not intent.run)
            if fits and score > best_score:
                best, best_score = intent, score
        return best

    def end(self, uid: str, outcome: CallOutcome | None, result: Message | None = None) -> None:
        with self._lock:
            if intent := self._open.pop(uid, None):
                self._bytes -= intent.size
                if not intent.is_released():
                    outcome = "blocked"
                if intent.approval:
                    self._approvals.withdraw(intent.approval)
                ended = {"no": intent.record["no"], "ended": time.time_ns(), "complete": True}
                self._journal.add("call_end", ended | {"outcome": outcome} | (result or {}))

    def end_all(self, owner: object = None, run_id: str | None = None) -> None:
        """What a gateway, or a run, leaves open."""
        with self._lock:
            self._watched.discard(run_id or "")
            for uid, intent in list(self._open.items()):
                if intent.owner is owner or (run_id and intent.run == run_id):
                    self.end(uid, "killed")
