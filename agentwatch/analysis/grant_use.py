"""What a call was granted, from the policy stored with its run, and which grants it used."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from agentwatch.core.errors import AgentwatchError
from agentwatch.policy.bound import ArgumentRule, Bound, BoundScope, FileRule, ScopeRule
from agentwatch.policy.judge import from_records, literals
from agentwatch.policy.judge.from_records import RecordedCall
from agentwatch.policy.judge.profile import Profile, Verdict
from agentwatch.policy.judge.rulebook import Rulebook, rulebook_of
from agentwatch.policy.judge.scopes import Grant, grants_of
from agentwatch.policy.judge.verdicts import judge
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.run import Run
from agentwatch.records.values import Fields, shown
from agentwatch.store.query.reader import Reader

Rule = ScopeRule | ArgumentRule
_LIMITS_CACHED = 256


def as_written(rule: Rule) -> tuple[object, ...]:
    """What tells a rule from others on its line. Binding may have made several of one."""
    if isinstance(rule, ArgumentRule):
        return rule.rule, rule.verb, rule.argument, rule.tree
    return rule.rule, rule.verb, rule.text, getattr(rule, "args", None)


@dataclass(frozen=True)
class ListedGrant:
    scope: str
    source: Rule

    @property
    def built_in(self) -> bool:
        return self.source.rule.startswith(("builtin:", "agentwatch:"))

    def describe(self, args: object = None) -> Fields:
        source = self.source
        if isinstance(source, ArgumentRule):
            text = f"{{{source.argument}}}/**" if source.tree else f"{{{source.argument}}}"
            if isinstance(args, dict) and source.argument in args:
                text += f" = {args[source.argument]}"
        elif isinstance(source, FileRule) and source.args is not None:
            choices = " | ".join(" ".join(one) or "no arguments" for one in source.args)
            text = f"{source.text} ({choices})"
        else:
            text = source.text
        grant = {"verb": source.verb, "target": text, "rule": source.rule, "scope": self.scope}
        return dict(shown(grant))


class GrantUse:
    """The grants of one call, or of the orchestrator, and the rules that allowed its events.

    Those include the rules of the calls that limit it, as they had to allow each event too.
    """

    def __init__(self, rulebook: Rulebook[Profile] | None, call: RecordedCall | None) -> None:
        self._rulebook, self._call = rulebook, call
        self.used: set[tuple[object, ...]] = set()
        listed = []
        if rulebook:
            everywhere, shared, *own = grants_of(rulebook, call)[0].profile.scopes
            listed = _listed(rulebook.bound, [*own, shared, everywhere])
        self.own = [grant for grant in listed if not grant.built_in]
        self.bases = sorted({g.source.rule.rpartition(":")[0] for g in listed if g.built_in} - {""})

    def has_used(self, grant: ListedGrant) -> bool:
        return as_written(grant.source) in self.used

    def add(self, event: Event) -> None:
        if (
            not self._rulebook
            or event.is_breach
            or not event.rule
            or from_records.is_settled(event)
        ):
            return
        limited = self._call and self._call.limit
        if event.rule.startswith("builtin:") and not (limited or event.new_path or event.secret):
            return  # most events, and the judge names a policy's own rule before a built-in's
        for grant in from_records.grants_at(self._rulebook, event, self._call):
            for verdict in _verdicts(grant, event.exact()):
                self.used.update(map(as_written, verdict.sources if verdict.allowed else ()))


def _verdicts(grant: Grant, event: Event) -> Iterator[Verdict]:
    """The record does not say whether an address was the machine's own, but it names the rule."""
    if event.address is None or event.op == "http":
        yield from (judge([grant], action) for action in from_records.actions_of(event))
        return
    either = [judge([grant], *from_records.actions_of(event, own=own)) for own in (False, True)]
    yield from [verdict for verdict in either if verdict.rule == event.rule] or either


class Grants:
    """The grants of one run, under each policy that it had."""

    def __init__(self, reader: Reader, run: Run | None) -> None:
        self._reader, self._run = reader, run
        self._rulebooks: dict[str | None, Rulebook[Profile] | None] = {}
        self._find = lru_cache(_LIMITS_CACHED)(self._stored_call)

    def rulebook(self, sha256: str | None = None) -> Rulebook[Profile] | None:
        if sha256 not in self._rulebooks:
            stored = self._reader.bound(self._run.id, sha256) if self._run else None
            try:
                self._rulebooks[sha256] = rulebook_of(Bound.from_json(stored)) if stored else None
            except AgentwatchError:  # a later release's format; the report says that it lacks it
                self._rulebooks[sha256] = None
        return self._rulebooks[sha256]

    def of_call(self, call: Call) -> GrantUse:
        audit = self._run and self._run.audit  # then a blocked call runs all the same
        if call.pending or (call.blocked and not audit):
            return GrantUse(None, None)
        return GrantUse(self.rulebook(call.policy_sha256), self._standing(call))

    def outside(self) -> GrantUse:
        return GrantUse(self.rulebook(), None)

    def all(self) -> list[ListedGrant]:
        """The grants that the policy's own files make, as the run started."""
        if not (rulebook := self.rulebook()):
            return []
        listed = _listed(rulebook.bound, [scope for _, scope in rulebook.bound.scopes()])
        return [grant for grant in listed if not grant.built_in]

    def _standing(self, call: Call) -> RecordedCall | None:
        if not (rulebook := self.rulebook(call.policy_sha256)):
            return None
        call, limit = call.exact(), from_records.limit_of(call, self._find)
        return RecordedCall(
            call,
            rulebook.profile(call.tool, call.role),
            literals.from_json(call.grants),
            call.background,
            self._standing(limit) if limit else None,
        )

    def _stored_call(self, uid: str) -> Call | None:
        try:
            return self._reader.find_call(uid)
        except AgentwatchError:  # pruned
            return None


def _listed(bound: Bound, scopes: Iterable[BoundScope]) -> list[ListedGrant]:
    names = {id(scope): name for name, scope in bound.scopes()}
    grants: dict[object, ListedGrant] = {}
    for scope in scopes:
        rules = scope.written_rules()
        for source in (*scope.arguments, *(rule for rule in rules if not rule.forbid)):
            grants.setdefault(as_written(source), ListedGrant(names[id(scope)], source))
    return list(grants.values())
