"""The queue of calls and actions that wait for a person."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agentwatch.core.errors import AgentwatchError
from agentwatch.daemon.recording.journal import Journal
from agentwatch.records import times, values

MAX_WAITING = 1024
_SHORTEST_PREFIX = 6  # or a call's own id, such as "a1", could name another call by chance


@dataclass(eq=False)
class AskedAction:
    op: str
    paths: tuple[str, ...]
    remember: Callable[[str, str], None]  # takes `call` or `run`, and the approver
    tasks: int = 1  # that wait for this answer


@dataclass(eq=False)
class PendingApproval:
    call: int
    uid: str
    call_id: str | None  # with `tool`, None for an action outside calls
    run: str | None
    tool: str | None
    role: str | None
    args: dict[str, Any]  # redacted
    decision: str  # the gate's, then the final one
    reason: str | None
    timeout: float
    action: AskedAction | None = None  # None if it is the call itself that waits
    since: int = field(default_factory=time.time_ns)
    approver: str | None = None
    settled: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def of(cls, record: Mapping[str, Any], run: str | None, timeout: float) -> "PendingApproval":
        """For the call that this journal entry begins."""
        shown = {key: record[key] for key in ("tool", "role", "args", "decision", "reason")}
        return cls(record["no"], record["uid"], record["id"], run, timeout=timeout, **shown)

    @property
    def deadline(self) -> int:
        return self.since + int(self.timeout * 1e9)


class Approvals:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._lock = threading.Lock()
        self._waiting: dict[str, PendingApproval] = {}

    def is_full(self, run: str | None) -> bool:
        return sum(each.run == run for each in list(self._waiting.values())) >= MAX_WAITING

    def add(self, approval: PendingApproval) -> None:
        self._waiting[approval.uid] = approval

    def wait(self, approval: PendingApproval, longest: float) -> bool:
        """Whether it is settled, after waiting for that at most `longest` seconds."""
        approval.settled.wait(min(longest, max(0, approval.deadline - time.time_ns()) / 1e9))
        self.expire()
        return approval.settled.is_set()

    def listing(self) -> list[dict[str, Any]]:
        return [
            {
                "id": each.uid,
                "uid": each.uid,
                "call": each.call_id,
                "run": each.run,
                "tool": each.tool,
                "role": each.role,
                "args": each.args,
                "since": times.show(each.since),
                "deadline": times.show(each.deadline),
                **_described(each.action),
            }
            for each in list(self._waiting.values())
        ]

    def decide(self, name: str, approve: bool, approver: str, lasting: str = "once") -> None:
        """`name` is an approval's id, a long enough start of one, or a call's own id.

        `lasting` is `once`, `call` or `run`: how long an action stays allowed.
        """
        self.expire()
        waiting = list(self._waiting.values())
        found = [each for each in waiting if each.uid == name] or [
            each
            for each in waiting
            if each.call_id == name or (len(name) >= _SHORTEST_PREFIX and each.uid.startswith(name))
        ]
        if len(found) != 1:
            how_many = "more than one waiting call" if found else "no waiting call"
            raise AgentwatchError(f"{name} names {how_many}; see `agentwatch approvals list`")
        action = found[0].action
        if lasting == "run" and not action:
            raise AgentwatchError(f"{name} is a call, and each call is approved by itself")
        if lasting == "call" and found[0].call_id is None:
            raise AgentwatchError(f"{name} is outside any call; approve it once, or for the run")
        if approve and action and lasting != "once":
            action.remember(lasting, approver)
        verb = "approved" if approve else "rejected"
        if not self._settle(found[0], approve, f"{verb} by {approver}", approver):
            raise AgentwatchError(f"{name} no longer waits")

    def withdraw(
        self, approval: PendingApproval, reason: str = "its caller stopped waiting"
    ) -> None:
        self._settle(approval, False, reason, None)

    def expire(self) -> None:
        now = time.time_ns()
        for each in list(self._waiting.values()):
            if now >= each.deadline:
                self.withdraw(each, f"rejected: its approval timed out after {each.timeout:g} s")

    def record(self, call: int, decision: str, reason: str | None, approver: str | None) -> None:
        """A call's final decision. One that lets it run counts only once it is on disk."""
        fields = {"call": call, "decision": decision, "reason": reason, "approver": approver}
        self._journal.add("approval", fields | {"time": time.time_ns()}, must=decision != "block")

    def _settle(
        self, approval: PendingApproval, approve: bool, why: str, approver: str | None
    ) -> bool:
        with self._lock:
            if approval.uid not in self._waiting:
                return False
            decision = approval.decision if approve else "block"
            reason = f"{approval.reason}; {why}" if approve and approval.reason else why
            if not approval.action:  # whose event is its record
                self.record(approval.call, decision, reason, approver)
            del self._waiting[approval.uid]
            approval.decision, approval.reason, approval.approver = decision, reason, approver
        approval.settled.set()
        return True


def _described(action: AskedAction | None) -> dict[str, Any]:
    if action is None:
        return {}
    paths = dict(zip(("path", "new_path"), action.paths, strict=False))
    return values.with_exact({"op": action.op, **paths, "waiting": action.tasks})
