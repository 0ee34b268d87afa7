"""The scopes that apply together, and which of their rules decides an action.

Only `verdicts.judge` asks a profile. It adds what holds across profiles.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from agentwatch.core.paths import beneath
from agentwatch.policy import lifting, verbs
from agentwatch.policy.bound import (
    GUARD,
    SANDBOX,
    ArgumentRule,
    BoundScope,
    FileRule,
    HttpRule,
    NetworkRule,
    ScopeRule,
)
from agentwatch.policy.judge.actions import HttpUse, SecretUse
from agentwatch.policy.matching import patterns, targets, urls
from agentwatch.policy.matching.index import Matcher, PathIndex, path_matcher
from agentwatch.policy.tables import PathLiteral, Target, TargetKind, TargetLiteral

Literals = Sequence[PathLiteral | TargetLiteral]


class Verdict(NamedTuple):
    allowed: bool
    forbidden: bool = False
    rule: str | None = None  # for an ungranted action, the scope that lacks the grant
    guard: bool = False
    children: bool = False
    sources: tuple[ScopeRule | ArgumentRule, ...] = ()  # `rule` may hold several


def _verdict(rule: ScopeRule) -> Verdict:
    children = isinstance(rule, FileRule) and rule.children
    return Verdict(not rule.forbid, rule.forbid, rule.rule, rule.rule == GUARD, children, (rule,))


def _rank(verdict: Verdict) -> tuple[bool, ...]:
    """Of the rules that match, the one to name: what decides, then the user's own."""
    builtin = str(verdict.rule).startswith("builtin:")
    is_limit = verdict.rule == SANDBOX
    return not verdict.guard, not verdict.forbidden, not verdict.children, is_limit, builtin


def _covers(rule: HttpRule, use: HttpUse) -> bool:
    """A forbid also holds for the origin's address, and for its port under the other scheme."""
    method, origin, path = urls.of_rule(rule.text)
    if method not in ("*", use.method):
        return False
    if not rule.forbid:
        return origin.holds(use.origin) and urls.path_matches(path, use.path)
    names = tuple(use.names) if use.origin.is_address else (use.origin.host,)
    place = targets.address(use.address, True) if use.address else None
    return any(
        targets.matches(target, place, use.origin.port, names, use.own)
        for target in targets.parse(origin.target)
    ) and urls.path_matches(path, use.path, loosely=True)


def _is_for_http(verdict: Verdict) -> bool:
    return any(isinstance(rule, NetworkRule) and rule.for_http for rule in verdict.sources)


def argv_words(rule: FileRule) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The words of a rule that has `args`, and of its exceptions."""
    words = (patterns.argv_word(name, args) for name in rule.patterns for args in rule.args or ())
    return tuple(words), tuple(patterns.argv_word(name, ["**"]) for name in rule.excepts)


class Profile:
    def __init__(self, key: str, where: str, scopes: Sequence[BoundScope]) -> None:
        self.key = key
        self.scopes = tuple(scopes)  # the widest first
        self.in_force = lifting.in_force(scopes)
        self._ungranted = Verdict(False, rule=where)
        self.unreachable = self._ungranted  # the verdict on a host that nothing grants
        self._indexes: tuple[dict[str, PathIndex[Verdict]], ...] = {}, {}  # of files; of folders

    def targets(self) -> list[Target]:
        return [target for _, target, _ in self._targets]

    def judge_path(
        self, verb: str, path: str, literals: Literals = (), folder: bool = False
    ) -> Verdict:
        verdict = (self._indexes[folder].get(verb) or self._index(verb, folder)).find(path)
        if literals and verdict is self._ungranted:
            allow = verbs.PAIRS[verb][0]
            for literal in literals:
                if (
                    isinstance(literal, PathLiteral)
                    and literal.bits & allow
                    and (beneath(path, literal.path) if literal.tree else path == literal.path)
                ):
                    return self._from_argument(verb, literal.path)
        return verdict

    def judge_exec(
        self, path: str, args: Sequence[str], literals: Literals = (), free: bool = False
    ) -> Verdict:
        found = [self.judge_path("exec", path, literals)]
        subject = "\0".join((path, *args, ""))
        found += [
            verdict
            for starts, matcher, verdict in self._with_args
            if path.startswith(starts) and matcher.matches(subject)
        ]
        found = [verdict for verdict in found if verdict is not self._ungranted]
        if found:
            verdict = min(found, key=_rank)
            # In audit mode a forbidden program runs, and `children: any` holds all the same.
            frees = verdict.forbidden and self._frees(path, subject)
            return verdict._replace(children=True) if frees else verdict
        return self._from_parent if free else self._ungranted

    def judge_address(
        self,
        verb: str,
        address: str | None,
        port: int,
        names: Sequence[str] = (),
        own: bool = False,
        literals: Literals = (),
        outright: bool = False,
    ) -> Verdict:
        """With no address, the verdict if the names lead to a public one.

        `outright` leaves out the connections that `http` grants bring with them.
        """
        place = None if address is None else targets.address(address, verb == "connect")
        subject = place, port, tuple(name.lower().removesuffix(".") for name in names), own
        for rule_verb, target, verdict in self._targets:
            if outright and _is_for_http(verdict):
                continue
            if rule_verb == verb and targets.matches(target, *subject):
                return verdict
        for literal in literals:
            if (
                isinstance(literal, TargetLiteral)
                and literal.target.bits & verbs.PAIRS[verb][0]
                and targets.matches(literal.target, *subject)
                and any(targets.matches(limit, *subject) for limit in literal.within)
            ):
                return self._from_argument(verb)
        return self.unreachable

    def judge_request(self, use: HttpUse, literals: Literals = ()) -> Verdict:
        """A `connect` grant allows each request that is not forbidden."""
        names = use.names if use.origin.is_address else (use.origin.host,)
        place = "connect", use.address, use.origin.port, names, use.own, literals
        connection = self.judge_address(*place)
        rules = (rule for scope in reversed(self.scopes) for rule in scope.http)
        named = min((_verdict(r) for r in rules if _covers(r, use)), key=_rank, default=None)
        if named and (named.forbidden or connection.allowed):
            return named
        if not connection.allowed:
            return connection
        outright = self.judge_address(*place, outright=True)
        return outright if outright.allowed else self._ungranted

    def judge_secret(self, use: SecretUse) -> Verdict:
        found = (
            _verdict(rule)
            for scope in reversed(self.scopes)
            for rule in scope.secrets
            if rule.text == use.name
            and (rule.forbid or any(urls.of_send_to(t).holds(use.origin) for t in rule.send_to))
        )
        return min(found, key=_rank, default=self._ungranted)

    def judge_name(self, name: str, literals: Literals = ()) -> Verdict:
        """Whether a name may be looked up. The connection is judged again, by its port."""
        name = name.lower().removesuffix(".")
        for verb, target, verdict in self._targets:
            if target.host is not None:
                named = targets.host_matches(target.host, name)
            else:
                public = target.kind is TargetKind.PUBLIC and verdict.allowed
                named = verb == "connect" and (public or target.network == targets.ANY)
            everywhere = verb == "connect" and target.ports == targets.ALL_PORTS
            if named and (verdict.allowed or everywhere):
                return verdict
        if any(isinstance(each, TargetLiteral) and each.target.host == name for each in literals):
            return self._from_argument("connect")
        return self.unreachable

    def _frees(self, path: str, subject: str) -> bool:
        return any(
            path_matcher(rule.patterns, rule.excepts).matches(path)
            if rule.args is None
            else Matcher(*argv_words(rule)).matches(subject)
            for rule in self._parents
        )

    @cached_property
    def _parents(self) -> list[FileRule]:
        return [rule for rule in self._files() if rule.children]

    def _files(self) -> list[FileRule]:
        rules = [rule for scope in reversed(self.in_force) for rule in scope.files]
        return sorted(rules, key=lambda rule: _rank(_verdict(rule)))

    def _index(self, verb: str, folder: bool) -> PathIndex[Verdict]:
        rules = [
            (rule.patterns, rule.excepts, _verdict(rule))
            for rule in self._files()
            if verb in verbs.of_rule(rule)
            and (rule.args is None or verb != "exec")
            and verbs.speaks_of(rule, folder)
        ]
        index = self._indexes[folder][verb] = PathIndex(rules, self._ungranted)
        return index

    @cached_property
    def _with_args(self) -> list[tuple[tuple[str, ...], Matcher, Verdict]]:
        return [
            (
                tuple(patterns.split(name)[0] for name in rule.patterns),
                Matcher(*argv_words(rule), rule.rule),
                _verdict(rule),
            )
            for rule in self._files()
            if rule.args is not None
        ]

    @cached_property
    def _targets(self) -> list[tuple[str, Target, Verdict]]:
        found = [
            (rule.verb, target, _verdict(rule))
            for scope in reversed(self.in_force)
            for rule in scope.network
            for target in targets.of_rule(rule.text, rule.excepts)
        ]
        return sorted(found, key=lambda each: _rank(each[2]))

    @cached_property
    def _from_parent(self) -> Verdict:
        return Verdict(True, rule=self._parents[0].rule if self._parents else self._ungranted.rule)

    def _from_argument(self, verb: str, path: str | None = None) -> Verdict:
        """A literal does not know its argument, so this has each one that could have named it."""
        sources = tuple(
            grant
            for scope in self.scopes
            for grant in scope.arguments
            if verb in verbs.on_files(grant.verb, False)
            and (path is None or any(beneath(path, root) for root in grant.roots))
        )
        rule = sources[0].rule if sources else self._ungranted.rule
        return Verdict(True, rule=rule, sources=sources)
