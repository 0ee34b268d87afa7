"""Actions that wait for a person, under `on_ungranted: ask`. A warden holds them meanwhile."""

import os
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from agentwatch.core.layout import Layout
from agentwatch.core.paths import beneath
from agentwatch.core.wire import Message
from agentwatch.daemon.calls.approvals import Approvals, AskedAction, PendingApproval
from agentwatch.daemon.state import saved
from agentwatch.daemon.state.live import Allowance, LiveRun
from agentwatch.kernel import abi
from agentwatch.policy import verbs
from agentwatch.policy.judge.actions import FileUse
from agentwatch.policy.judge.verdicts import judge

# A warden asks many times a second. A task that a signal took away comes back well within this.
_FORGOTTEN_AFTER = 2.0
_APPROVERS_KEPT = 4096

_Like = tuple[int, int, str, tuple[str, ...]]  # run, call, op and paths


@dataclass(eq=False)
class _Group:
    """Like requests, which get one answer."""

    approval: PendingApproval
    seen: float
    waiting: set[int] = field(default_factory=set)  # by tid, also those that a signal took away
    answered: set[int] = field(default_factory=set)  # by hold, in case an answer is asked again


class Asking:
    def __init__(self, layout: Layout, approvals: Approvals) -> None:
        self._layout, self._approvals = layout, approvals
        self._lock = threading.Lock()
        self._groups: dict[_Like, list[_Group]] = {}  # only the last of each can still be open

    def answers(self, run: LiveRun, actions: list[Message]) -> list[bool | None]:
        """For each of a run's held actions whether it is approved, or None while it waits."""
        self._approvals.expire()
        with self._lock:
            found = [self._answer(run, action) for action in actions]
        for group, tasks in Counter(each for each in found if isinstance(each, _Group)).items():
            if group.approval.action:
                group.approval.action.tasks = tasks
        return [None if isinstance(each, _Group) else each for each in found]

    def sweep(self) -> None:
        """Takes out of the queue what no task waits for any more."""
        with self._lock:
            stale = time.monotonic() - _FORGOTTEN_AFTER
            for like, groups in list(self._groups.items()):
                for group in [group for group in groups if group.seen < stale]:
                    self._approvals.withdraw(group.approval)
                    groups.remove(group)
                if not groups:
                    del self._groups[like]

    def _answer(self, run: LiveRun, action: Message) -> bool | _Group:
        """Whether it is approved, or else the group in which it waits."""
        op, call, paths = abi.OPS[action["op"]], action["call"], tuple(action["paths"])
        verb, tid, hold = verbs.OF_OP[op], action["tid"], action["hold"]
        like = run.no, call, op, paths
        groups = self._groups.get(like, [])
        group = next((g for g in groups if tid in g.waiting or hold in g.answered), None)
        if group is None and groups and not groups[-1].approval.settled.is_set():
            group = groups[-1]
        if group and group.approval.settled.is_set():
            group.waiting.discard(tid)
            group.answered.add(hold)
            return _told(run, paths, group.approval.approver, group.approval.decision != "block")
        ungranted = _ungranted(run, call, verb, paths)
        if approver := _standing_approver(run, call, verb, ungranted):
            if group:
                self._approvals.withdraw(group.approval)
                groups.remove(group)
            return _told(run, paths, approver, True)
        if group is None:
            if self._approvals.is_full(run.id):
                return _told(run, paths, None, False)
            remember = partial(self._remember, run, call, op, ungranted)
            asked = AskedAction(op, paths, ungranted, action.get("program"), remember)
            group = _Group(self._ask(run, call, asked), 0)
            self._groups.setdefault(like, []).append(group)
        group.seen = time.monotonic()
        group.waiting.add(tid)
        return group

    def _ask(self, run: LiveRun, call_no: int, action: AskedAction) -> PendingApproval:
        call = run.calls.get(call_no)
        approval = PendingApproval(
            call_no,
            uid=os.urandom(8).hex(),
            call_id=call.id if call else None,
            run=run.id,
            tool=call.tool if call else None,
            role=None,
            args={},
            decision="allow",
            reason=None,
            timeout=run.policy.compiled.bound.ask_timeout,
            run_no=run.no,
            action=action,
        )
        self._approvals.add(approval, run.policy.compiled.redact)
        return approval

    def _remember(
        self,
        run: LiveRun,
        call_no: int,
        op: str,
        paths: tuple[str, ...],
        lasting: str,
        approver: str,
        under: str | None,
    ) -> None:
        # A new folder holds nothing yet to give away, and is of no use without its contents.
        places = dict.fromkeys(paths, op == "mkdir") | ({under: True} if under else {})
        with run.lock:
            for path, tree in places.items():
                allowance: Allowance = {
                    "call": call_no if lasting == "call" else None,
                    "verb": verbs.OF_OP[op],
                    "path": path,
                    "tree": tree,
                    "approver": approver,
                }
                run.allowances.append(allowance)
            if not run.ending:
                saved.save(self._layout, run)


def _ungranted(run: LiveRun, call_no: int, verb: str, paths: tuple[str, ...]) -> tuple[str, ...]:
    """One end of a rename may be granted to this call. No answer must pass that on to the run."""
    if len(paths) == 1:
        return paths
    grants = run.grants(call_no)
    return tuple(path for path in paths if not judge(grants, FileUse(verb, path)).allowed) or paths


def _standing_approver(run: LiveRun, call_no: int, verb: str, paths: tuple[str, ...]) -> str | None:
    """Who has allowed this for the run, or for a call that still has its grant."""
    call = run.calls.get(call_no)
    holders = (None, call_no) if call and call.granted else (None,)
    standing = [
        each
        for each in run.allowances
        if each["call"] in holders and verb in verbs.on_files(each["verb"], False)
    ]
    approver = None
    for path in paths:
        covering = (
            a for a in standing if (beneath(path, a["path"]) if a["tree"] else path == a["path"])
        )
        if not (approver := next((each["approver"] for each in covering), None)):
            return None
    return approver


def _told(run: LiveRun, paths: tuple[str, ...], approver: str | None, approved: bool) -> bool:
    """Notes who answered, for the event that follows."""
    run.approvers.pop((paths[0], approved), None)
    run.approvers[paths[0], approved] = approver
    if len(run.approvers) > _APPROVERS_KEPT:
        del run.approvers[next(iter(run.approvers))]
    return approved
