"""A recorded run judged again under another policy, as the gate and the kernel would judge it."""

import errno
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from agentwatch.authoring import explain
from agentwatch.authoring.history import History, Record, op_of, outlives, paths_of
from agentwatch.authoring.lineage import Lineage
from agentwatch.core.paths import beneath
from agentwatch.policy import verbs
from agentwatch.policy.compile.compiler import Compiled
from agentwatch.policy.judge import gate
from agentwatch.policy.judge.profile import Literals, Profile, Verdict, argv_words
from agentwatch.policy.matching.index import Matcher, path_matcher

UNRESOLVED = "agentwatch:unresolved"

# Any other error is the action's own failure. Compare `effect_of` in ebpf/event.h.
_REFUSALS = (None, errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV)

_is_own = lru_cache(maxsize=1024)(explain.is_own)


class Level(NamedTuple):
    """One grant that an action answers to. With no call, it is the orchestrator's."""

    call: Record | None
    profile: Profile
    literals: Literals = ()

    @property
    def uid(self) -> str | None:
        return self.call["uid"] if self.call else None


class Judgement(NamedTuple):
    event: Record
    breach: bool
    verdict: Verdict
    levels: list[Level]


def failed_by_itself(event: Record) -> bool:
    """An address is judged before the attempt, so there a failure excuses nothing."""
    return "path" in event and event.get("errno") not in _REFUSALS


def is_settled(event: Record) -> bool:
    """Whether no policy has a say: an exit, a refused syscall, a pipe, or a path not known."""
    if event["rule"] == UNRESOLVED or op_of(event) in ("exit", "tamper"):
        return True
    unnamed = event.get("path_resolved") is False and event["rule"] is None
    return unnamed and not event.get("errno") and event["verdict"] == "allow"


def worst(verdicts: list[Verdict]) -> Verdict:
    return max(verdicts, key=lambda each: (each.forbidden, not each.allowed))


def _frees(profile: Profile, path: str, args: list[str]) -> bool:
    return any(
        path_matcher(rule.patterns, rule.excepts).matches(path)
        if rule.args is None
        else Matcher(*argv_words(rule)).matches("\0".join((path, *args, "")))
        for scope in profile.scopes
        for rule in scope.files
        if rule.children
    )


class Replay:
    def __init__(self, history: History, compiled: Compiled) -> None:
        self._history, self.compiled = history, compiled
        self.decisions = {uid: self._decide(call) for uid, call in history.calls.items()}
        self._labels = {uid: set(decision.taints) for uid, decision in self.decisions.items()}
        self._lineage = Lineage()
        self._free: dict[int, frozenset[str | None]] = {}  # by pid: where `children: any` holds
        self._exited: set[int] = set()

    def judgements(self) -> Iterator[Judgement]:
        """In order, and once only: an event's verdict may depend on those before it."""
        for event in self._history.events():
            levels = self.levels(event)
            self._follow_process(event)
            if is_settled(event):
                breach = event["verdict"] == "breach"
                yield Judgement(event, breach, Verdict(not breach, rule=event["rule"]), levels)
                continue
            verdict = worst([self.judge(event, level) for level in levels])
            if "path" in event and not event.get("errno"):
                verdict = self._follow_labels(event, verdict, levels[0])
                self._lineage.follow(event)
            breach = verdict.forbidden or not (verdict.allowed or failed_by_itself(event))
            yield Judgement(event, breach, verdict, levels)

    def levels(self, event: Record) -> list[Level]:
        if event["call_uid"] is None:
            return [Level(None, self.compiled.orchestrator)]
        found, call = [], self._history.calls.get(event["call_uid"])
        while call:
            decision = self.decisions[call["uid"]]
            if outlives(event, call) and not decision.background:
                found.append(Level(call, self.compiled.residual))
            else:
                found.append(Level(call, decision.profile, decision.literals))
            call = self._history.limit_of(call)
        return found or [Level(None, self.compiled.residual)]

    def judge(self, event: Record, level: Level) -> Verdict:
        op, (_, profile, literals) = op_of(event), level
        if op == "resolve":
            return profile.judge_name(event["host"], literals)
        if "address" in event:
            return self._address(event, level)
        if op == "exec":
            return self._program(event, level)
        verdicts = [profile.judge_path(verbs.OF_OP[op], p, literals) for p in paths_of(event)]
        origin = event.get("known_as") or self._lineage.origin(event["path"])
        if op in ("read", "write") and origin not in (None, event["path"]):
            by_inode = profile.judge_path(op, str(origin), literals)
            verdicts += [by_inode] if by_inode.forbidden else []
        verdict = worst(verdicts)
        if op == "mkdir" and not verdict.allowed and not verdict.forbidden:
            return self._above_a_grant(event["path"], profile) or verdict
        return verdict

    def _decide(self, call: Record) -> gate.Decision:
        return gate.decide(
            self.compiled,
            call["tool"],
            call["role"],
            call["args"],
            resolve=self._history.resolve,
            source_sha256=(call["source"] or {}).get("sha256"),
        )

    def _address(self, event: Record, level: Level) -> Verdict:
        op, address, profile = op_of(event), event["address"], level.profile
        names = [*filter(None, [event.get("host")]), *self._history.hosts.get(address, ())]
        ports = [event["port"]]
        if op == "connect" and ports == [0]:  # getaddrinfo sorting its answers: any port will do
            named = [each.target for each in level.literals if hasattr(each, "target")]
            ports += {target.ports[0] for target in (*profile.tables.targets, *named)}
        own = _is_own(address)
        first, *others = (
            profile.judge_address(op, address, port, names, own, level.literals) for port in ports
        )
        return first if first.forbidden else next((v for v in others if v.allowed), first)

    def _program(self, event: Record, level: Level) -> Verdict:
        pid, key = event["pid"], level.uid
        free = self._free.get(pid, frozenset())
        ended = level.call and outlives(event, level.call)
        lapsed = ended and level.profile is self.compiled.residual
        args = event.get("argv", [])[1:]
        verdict = level.profile.judge_exec(
            event["path"], args, level.literals, key in free and not lapsed
        )
        # In audit mode a forbidden program runs, and frees its children all the same.
        frees = verdict.children or (
            verdict.forbidden and _frees(level.profile, event["path"], args)
        )
        if frees and not event.get("errno"):
            self._free[pid] = free | {key}
        return verdict

    def _above_a_grant(self, folder: str, profile: Profile) -> Verdict | None:
        """Binding lets a run make the missing folders above a write grant. By now they exist."""
        for scope in profile.scopes:
            for rule in scope.files:
                grants = rule.verb == "write" and not rule.forbid
                if grants and any(beneath(root, folder) for root in rule.roots):
                    return Verdict(True, rule=rule.rule)
        return None

    @cached_property
    def _parents(self) -> dict[int, int]:
        """A subshell may start a program before it has left an event that names its parent."""
        found: dict[int, int] = {}
        for event in self._history.events():
            found.setdefault(event["pid"], event["ppid"])
        return found

    def _follow_process(self, event: Record) -> None:
        pid, parent = event["pid"], event["ppid"]
        if pid not in self._free or pid in self._exited:  # a pid may come again
            self._exited.discard(pid)
            walked = set()
            while parent not in self._free and parent not in walked and self._has_children:
                walked.add(parent)
                parent = self._parents.get(parent, parent)
            self._free[pid] = self._free.get(parent, frozenset())
        if event["op"] == "exit":
            self._exited.add(pid)

    @cached_property
    def _has_children(self) -> bool:
        scopes = self.compiled.bound.scopes()
        return any(rule.children for _, scope in scopes for rule in scope.files)

    def _follow_labels(self, event: Record, verdict: Verdict, level: Level) -> Verdict:
        op, path = op_of(event), event["path"]
        if (uid := level.uid) is None:
            return verdict
        if op == "write":
            self._lineage.label(path, self._labels[uid])
        elif op in ("read", "exec") and verdict.allowed and (found := self._lineage.labels(path)):
            if not found.isdisjoint(self.decisions[uid].refuses):
                return Verdict(False, True, level.profile.scopes[-1].where)
            self._labels[uid] |= found
        return verdict
