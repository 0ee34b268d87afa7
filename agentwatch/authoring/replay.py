"""A recorded run judged again under another policy, as the gate and the kernel would judge it."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from agentwatch.authoring.history import History
from agentwatch.authoring.lineage import Lineage
from agentwatch.authoring.session_replay import SessionReplay
from agentwatch.core.paths import beneath
from agentwatch.policy.judge import literals, verdicts
from agentwatch.policy.judge.admission import Admission, CallRequest, Screening, admit
from agentwatch.policy.judge.from_records import (
    RecordedCall,
    actions_of,
    grants_at,
    is_named,
    is_settled,
    limit_of,
    named_events,
)
from agentwatch.policy.judge.profile import Profile, Verdict
from agentwatch.policy.judge.redact import is_masked
from agentwatch.policy.judge.rulebook import Rulebook, rulebook_of
from agentwatch.policy.judge.scopes import Grant, chain_of
from agentwatch.records.call import Call
from agentwatch.records.event import APPROVED, Event


class Level(NamedTuple):
    """One grant that an action answers to, and whose it is. The orchestrator's has no uid."""

    uid: str | None
    grant: Grant


class Judgement(NamedTuple):
    event: Event
    breach: bool
    verdict: Verdict
    levels: list[Level]


def failed_by_itself(event: Event) -> bool:
    """An address is judged before the attempt, so there a failure excuses nothing."""
    return event.path is not None and verdicts.failed_by_itself(event.errno)


class Replay:
    def __init__(self, history: History, rulebook: Rulebook[Profile]) -> None:
        self._history, self.rulebook = history, rulebook
        self.admissions: dict[str, Admission] = {}
        self._lineage = Lineage()
        self.out_of_reach: set[str] = set()  # the calls that are blocked only for what they name
        self._calls: dict[str, RecordedCall] = {}
        self._usual: dict[tuple[str | None, bool], list[Level]] = {}  # by call, and if it lapsed
        self._sessions = SessionReplay(history)
        for call in history.calls.values():  # a call comes after the one that limits it
            self._admit(call)
        self._labels = {uid: set(each.gate.taints) for uid, each in self.admissions.items()}
        self._free: dict[int, frozenset[str | None]] = {}  # by pid: where `children: any` holds
        self._exited: set[int] = set()
        self._own: dict[str, Replay] = {}  # under the policies that the run had, by hash

    def judgements(self) -> Iterator[Judgement]:
        """In order, and once only: an event's verdict may depend on those before it."""
        for event in self._history.events():
            levels = self.levels(event)
            self._follow_process(event)
            if is_settled(event):
                verdict = Verdict(not event.is_breach, rule=event.rule)
                yield Judgement(event, event.is_breach, verdict, levels)
                continue
            found = [self.judge(event, level) for level in levels]
            verdict = verdicts.worst(found) if found[1:] else found[0]
            asked = self.rulebook.on_ungranted == "ask" and not (
                verdict.allowed or verdict.forbidden
            )
            if asked and event.rule == APPROVED:  # the answer that a person gave at the time stands
                verdict = Verdict(True, rule=APPROVED)
            if verdict.allowed == event.is_breach and _is_masked(event) and self._misleads(event):
                verdict = Verdict(not event.is_breach, rule=event.rule)
            if event.path is not None and not event.errno:
                verdict = self._follow_labels(event, event.path, verdict, levels[0])
                self._lineage.follow(event)
            breach = verdicts.is_breach(verdict, failed_by_itself(event))
            yield Judgement(event, breach, verdict, levels)

    def levels(self, event: Event) -> list[Level]:
        call = self._calls.get(event.call_uid or "")
        if call and (call.limit or call.record.attribution != "exact"):
            return self._levels(event, call)
        key = event.call_uid, bool(call and call.has_lapsed_by(event))
        return self._usual.get(key) or self._usual.setdefault(key, self._levels(event, call))

    def _levels(self, event: Event, call: RecordedCall | None) -> list[Level]:
        uids: list[str | None] = [each.record.uid for each in chain_of(call)]
        levels = list(map(Level, uids or [None], grants_at(self.rulebook, event, call)))
        if not call or call.record.attribution == "exact":
            return levels
        # The kernel has held it to the orchestrator's scope.
        own = Level(None, Grant(self.rulebook.orchestrator))
        return [*levels, own] if is_named(call.record, event) else [own]

    def judge(self, event: Event, level: Level) -> Verdict:
        path = event.path
        is_plain = event.op == "read" and not (event.temporary or event.known_as or event.folder)
        if is_plain and path is not None and self._lineage.origin(path) == path:  # most events
            return verdicts.path_judge(level.grant)("read", path, level.grant.literals)
        network = self._history.network
        if event.address is not None:
            names, own = network.names_of(event.address), network.is_own(event.address)
            actions = actions_of(event, names=names, own=own)
        else:
            actions = actions_of(event, known_as=self._lineage.origin(event.path or ""))
        if event.tried == "exec":
            free = self._free.get(event.pid, frozenset())
            call = self._calls.get(level.uid or "")
            holds = level.uid in free and not (call and call.has_lapsed_by(event))
            verdict = verdicts.judge([level.grant._replace(free=holds)], *actions)
            if verdict.children and not event.errno:
                self._free[event.pid] = free | {level.uid}
            return verdict
        verdict = verdicts.judge([level.grant], *actions)
        if event.tried == "mkdir" and not verdict.allowed and not verdict.forbidden:
            return _above_a_grant(event.path or "", level.grant.profile) or verdict
        return verdict

    def _misleads(self, event: Event) -> bool:
        """Whether the masks hide what decided it: its own policy would now say otherwise."""
        call = self._history.calls.get(event.call_uid or "")
        sha256 = (call and call.policy_sha256) or self._history.run.policy_sha256
        if sha256 == self.rulebook.sha256 or sha256 not in self._history.policies:
            return True
        if sha256 not in self._own:
            self._own[sha256] = Replay(self._history, rulebook_of(self._history.policies[sha256]))
        own = self._own[sha256]
        own._free = dict(self._free)
        verdict = verdicts.worst([own.judge(event, level) for level in own.levels(event)])
        return verdicts.is_breach(verdict, failed_by_itself(event)) != event.is_breach

    def _admit(self, call: Call) -> None:
        def screen(refuses: Collection[str]) -> Screening:
            """Results are not stored, so only the labels that the run itself found are known."""
            labelled = any(signal["kind"] == "labelled_argument" for signal in call.signals)
            if not labelled or not (refused := set(call.taints) & set(refuses)):
                return Screening()
            return Screening(
                block=f"an argument carries the label {min(refused)}, which the tool refuses"
            )

        source = call.source.get("sha256") if call.source else None
        request = CallRequest(call.tool, call.role, call.args, source, call.origin == "gateway")
        values = (*call.args.items(), ("session", call.session), ("user", call.user))
        request = request._replace(passed=[name for name, value in values if is_masked(value)])
        admission = admit(
            self.rulebook,
            request,
            resolve=self._history.resolve,
            screen=screen,
            circumstances=self._sessions.of(call),
        )
        if is_masked([call.tool, call.role, call.args, call.session, call.user]):
            admission = _despite_masks(call, admission)
        if admission.decision != "block" and (rule := self._against_named(call, admission)):
            self.out_of_reach.add(call.uid)
            admission = admission.refused(f"what its arguments name is not allowed (rule {rule})")
        limit = limit_of(call, self._history.calls.get)
        self.admissions[call.uid] = admission
        self._sessions.add(call, admission)
        self._calls[call.uid] = RecordedCall(
            call,
            admission.profile,
            admission.literals,
            admission.gate.background,
            self._calls.get(limit.uid) if limit else None,
        )

    def _against_named(self, call: Call, admission: Admission) -> str | None:
        level = Level(call.uid, Grant(admission.profile, admission.literals))
        for event in named_events(call, self.rulebook.bound.temporary):
            verdict = self.judge(event, level)
            asks = self.rulebook.on_ungranted == "ask" and event.path is not None
            if verdict.forbidden or not (verdict.allowed or asks):
                return str(verdict.rule)
        return None

    @cached_property
    def _parents(self) -> dict[int, int]:
        """A subshell may start a program before it has left an event that names its parent."""
        found: dict[int, int] = {}
        for event in self._history.events():
            found.setdefault(event.pid, event.ppid)
        return found

    def _follow_process(self, event: Event) -> None:
        pid, parent = event.pid, event.ppid
        if pid not in self._free or pid in self._exited:  # a pid may come again
            self._exited.discard(pid)
            walked = set()
            while parent not in self._free and parent not in walked and self._has_children:
                walked.add(parent)
                parent = self._parents.get(parent, parent)
            self._free[pid] = self._free.get(parent, frozenset())
        if event.op == "exit":
            self._exited.add(pid)

    @cached_property
    def _has_children(self) -> bool:
        scopes = self.rulebook.bound.scopes()
        return any(rule.children for _, scope in scopes for rule in scope.files)

    def _follow_labels(self, event: Event, path: str, verdict: Verdict, level: Level) -> Verdict:
        if (uid := level.uid) is None:
            return verdict
        if event.tried == "write":
            self._lineage.label(path, self._labels[uid])
        elif event.tried in ("read", "exec") and verdict.allowed:
            found = self._lineage.labels(path)
            if not found.isdisjoint(self.admissions[uid].gate.refuses):
                return verdicts.refused_label(level.grant)
            self._labels[uid] |= found
        return verdict


def _despite_masks(call: Call, admission: Admission) -> Admission:
    """What the gate said of a value that is masked stands, as nobody can judge it again."""
    reason, names = call.reason or "", admission.request.passed
    is_about_them = any(
        f"`{name}`" in reason or ("`when:" in reason and name in reason) for name in names
    )
    is_same_policy = call.policy_sha256 == admission.rulebook.sha256 and call.decided is None
    if is_same_policy or is_masked([call.tool, call.role]) or is_about_them:
        admission = replace(admission, decision=call.decision, reason=reason)
    if is_same_policy or (
        call.grants and not admission.literals and admission.profile.scopes[-1].arguments
    ):
        granted = admission.gate._replace(literals=literals.from_json(call.grants))
        admission = replace(admission, gate=granted)
    return admission


def _is_masked(event: Event) -> bool:
    is_cut = bool(event.url and event.cut)
    return is_cut or is_masked([event.path, event.new_path, event.host, event.argv, event.url])


def _above_a_grant(folder: str, profile: Profile) -> Verdict | None:
    """Binding lets a run make the missing folders above a write grant. By now they exist."""
    for scope in profile.scopes:
        for rule in scope.files:
            grants = rule.verb == "write" and not rule.forbid
            if grants and any(beneath(root, folder) for root in rule.roots):
                return Verdict(True, rule=rule.rule)
    return None
