"""The queue of calls and actions that wait for a person."""

import contextlib
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.party import NOBODY, Party
from agentwatch.core.paths import beneath
from agentwatch.daemon.recording.journal import Journal
from agentwatch.records import times, values
from agentwatch.store.write.incidents.actions import action_record

MAX_WAITING = 1024
_LASTING = ("once", "call", "run")
_SHORTEST_PREFIX = 6  # or a call's own id, such as "a1", could name another call by chance


@dataclass(eq=False)
class AskedAction:
    op: str
    paths: tuple[str, ...]
    ungranted: tuple[str, ...]  # those of the paths that need the answer
    program: str | None
    remember: Callable[[str, str, str | None], None]  # takes `lasting`, `approver` and `under`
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
    run_no: int | None = None
    action: AskedAction | None = None  # None if it is the call itself that waits
    since: int = field(default_factory=time.time_ns)
    began: float = field(default_factory=time.monotonic)  # the time of day may jump
    approver: str | None = None
    settled: threading.Event = field(default_factory=threading.Event)
    party: Party = NOBODY
    on_settled: Callable[[str], None] | None = None  # takes the decision, once that is journalled
    # Entered for an approval. It gives the reason, if the call may not run after all.
    review: Callable[[], contextlib.AbstractContextManager[str | None]] = contextlib.nullcontext

    @classmethod
    def of(cls, record: Mapping[str, Any], run: str | None, timeout: float) -> "PendingApproval":
        """For the call that this journal entry begins."""
        shown = {key: record[key] for key in ("tool", "role", "args", "decision", "reason")}
        names = record["no"], record["uid"], record["id"], run
        party = Party(record.get("session"), record.get("user"))
        return cls(*names, timeout=timeout, run_no=record["run"], party=party, **shown)

    @property
    def deadline(self) -> int:
        return self.since + int(self.timeout * 1e9)

    @property
    def seconds_left(self) -> float:
        return max(0, self.began + self.timeout - time.monotonic())


class Approvals:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._lock = threading.Lock()
        self._waiting: dict[str, PendingApproval] = {}

    def is_full(self, run: str | None) -> bool:
        return sum(each.run == run for each in list(self._waiting.values())) >= MAX_WAITING

    def add(self, approval: PendingApproval, mask: Callable[[str], str] = str) -> None:
        """The wait goes on record too, from where `ship` tells a person. `mask` is for paths."""
        wait = {"run": approval.run_no, "call": approval.call or None, "id": approval.uid}
        if action := approval.action:
            paths = zip(("path", "new_path"), map(mask, action.paths), strict=False)
            wait.update(paths, op=action.op, program=action.program and mask(action.program))
        self._journal.add("wait", wait | {"time": approval.since, "deadline": approval.deadline})
        self._waiting[approval.uid] = approval

    def wait(self, approval: PendingApproval, longest: float) -> bool:
        """Whether it is settled, after waiting for that at most `longest` seconds."""
        approval.settled.wait(min(longest, approval.seconds_left))
        self.expire()
        return approval.settled.is_set()

    def status(self) -> dict[str, Any]:
        """For the daemon's status: how many wait, and since when."""
        began = [each.since for each in list(self._waiting.values())]
        since = times.show_optional(min(began, default=None))
        return {"waiting_approvals": len(began), "waiting_since": since}

    def listing(self) -> list[dict[str, Any]]:
        return [
            {
                "id": each.uid,
                "uid": each.uid,
                "call": each.call_id,
                "run": each.run,
                "tool": each.tool,
                "role": each.role,
                **each.party._asdict(),
                "args": each.args,
                "reason": each.reason,
                "since": times.show(each.since),
                "deadline": times.show(each.deadline),
                **_described(each.action),
            }
            for each in list(self._waiting.values())
        ]

    def decide(
        self,
        name: str,
        approve: bool,
        approver: str,
        lasting: str = "once",
        under: str | None = None,
        why: str | None = None,
    ) -> None:
        """`lasting` is how long an action stays allowed, and `under` a folder to allow with it."""
        approval = self._find(name)
        _check_extent(name, approval, lasting, under)
        remember = None
        if approve and approval.action and lasting != "once":
            remember = partial(approval.action.remember, lasting, approver, under)
        verb = "approved" if approve else "rejected"
        _, said = action_record(
            "approve" if approve else "reject",
            approval.uid,
            approver,
            why,
            run=approval.run_no,
            call=approval.call or None,
        )
        said |= {"for": lasting, "under": under} if remember else {}
        with approval.review() if approve else contextlib.nullcontext() as objection:
            if objection:
                self._settle(
                    approval, False, f"when {approver} approved it, {objection}", None, None, said
                )
                raise AgentwatchError(f"{name} is blocked all the same, as by now {objection}")
            if not self._settle(
                approval, approve, f"{verb} by {approver}", approver, remember, said
            ):
                raise AgentwatchError(f"{name} no longer waits")

    def _find(self, name: str) -> PendingApproval:
        """By its id, a long enough start of that, or a call's own id.

        A call's id names none of its actions: another may be waiting than the person has seen.
        """
        self.expire()
        waiting = list(self._waiting.values())
        found = [each for each in waiting if each.uid == name] or [
            each
            for each in waiting
            if (each.call_id == name and not each.action)
            or (len(name) >= _SHORTEST_PREFIX and each.uid.startswith(name))
        ]
        if len(found) != 1:
            how_many = "more than one" if found else "no"
            raise AgentwatchError(
                f"{name} names {how_many} waiting call or action; see `agentwatch approvals list`"
            )
        return found[0]

    def withdraw(
        self, approval: PendingApproval, reason: str = "its caller stopped waiting"
    ) -> None:
        self._settle(approval, False, reason, None)

    def expire(self) -> None:
        for each in list(self._waiting.values()):
            if not each.seconds_left:
                self.withdraw(each, f"rejected: its approval timed out after {each.timeout:g} s")

    def record(self, call: int, decision: str, reason: str | None, approver: str | None) -> None:
        """A call's final decision. One that lets it run counts only once it is on disk."""
        fields = {"call": call, "decision": decision, "reason": reason, "approver": approver}
        self._journal.add("approval", fields | {"time": time.time_ns()}, must=decision != "block")

    def _settle(
        self,
        approval: PendingApproval,
        approve: bool,
        why: str,
        approver: str | None,
        remember: Callable[[], None] | None = None,
        said: dict[str, Any] | None = None,
    ) -> bool:
        """`said` is the record of the operator's answer. The agent is not told its `why`."""
        with self._lock:
            if approval.uid not in self._waiting:
                return False
            decision = approval.decision if approve else "block"
            reason = f"{approval.reason}; {why}" if approve and approval.reason else why
            if not approval.action:  # whose event is its record
                self.record(approval.call, decision, reason, approver)
            if approval.on_settled:
                approval.on_settled(decision)
            if said:
                self._journal.add("action", said)
            del self._waiting[approval.uid]
            approval.decision, approval.reason, approval.approver = decision, reason, approver
        try:
            if remember:  # outside our lock, as it takes the run's
                remember()
        finally:
            approval.settled.set()
        return True


def _check_extent(name: str, approval: PendingApproval, lasting: str, under: str | None) -> None:
    action = approval.action
    if lasting not in _LASTING:
        raise AgentwatchError(f"an approval lasts for one of {', '.join(_LASTING)}")
    if not action and (lasting == "run" or under):
        raise AgentwatchError(f"{name} is a call, and each call is approved by itself")
    if lasting == "call" and approval.call_id is None:
        raise AgentwatchError(f"{name} is outside any call; approve it once, or for the run")
    if under and lasting == "once":
        raise AgentwatchError("a folder is approved for the call or for the run, not once")
    if under and action and not any(beneath(path, under) for path in action.ungranted):
        raise AgentwatchError(f"{name} is about {action.ungranted[0]}, which is not in {under}")


def _described(action: AskedAction | None) -> dict[str, Any]:
    if action is None:
        return {}
    paths = dict(zip(("path", "new_path"), action.paths, strict=False))
    fields = {"op": action.op, **paths, "program": action.program, "waiting": action.tasks}
    return values.with_exact(fields)
