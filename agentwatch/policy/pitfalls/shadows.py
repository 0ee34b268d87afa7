"""Grants that a forbid voids, or that a wider grant makes pointless. Only sure cases are named."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

from agentwatch.core.paths import ancestors
from agentwatch.policy import verbs
from agentwatch.policy.bound import Bound, BoundScope, FileRule, NetworkRule
from agentwatch.policy.language.models import PolicyFile
from agentwatch.policy.matching import patterns, targets
from agentwatch.policy.matching.index import path_matcher
from agentwatch.policy.mistakes import quote
from agentwatch.policy.pitfalls.rules import is_own, with_wider, written
from agentwatch.policy.tables import Target

_MAX_TARGETS = 300  # they are compared in pairs


def contradictions(policy: PolicyFile, bound: Bound) -> Iterator[str]:
    """The part of `find` where a grant gives nothing, or more than it says."""
    # A rule with `missing` or a variable only adds to the others, as in a copy of a built-in.
    meant = {
        (rule.where, text)
        for side, _, text, rule in written(policy)
        if side == "allow" and not text.startswith("$") and not getattr(rule, "missing", None)
    }
    for scope, wider in with_wider(bound) if meant else ():
        own = [r for r in scope.files if r.roots and not r.forbid and (r.rule, r.text) in meant]
        limited = [rule for rule in own if rule.args is not None or rule.excepts]
        if own:
            files = _Files(r for each in wider for r in each.files if r.forbid or limited)
            for rule in dict.fromkeys([*limited, *own[:_MAX_TARGETS]]):
                others = files.covering(rule)
                yield from _named(rule, (o for o in others if o.forbid or rule in limited))
        forbids = [rule for each in wider for rule in each.network if rule.forbid][:_MAX_TARGETS]
        for target in [r for r in scope.network if is_own(r) and not r.forbid][:_MAX_TARGETS]:
            yield from _named(target, (other for other in forbids if _reaches(other, target)))


def find(bound: Bound) -> Iterator[str]:
    for scope, wider in with_wider(bound):
        files = _Files(rule for each in wider for rule in each.files)
        for rule in scope.files:
            # The folders above a missing write grant are bound with no root.
            if is_own(rule) and not rule.forbid and rule.roots:
                yield from _named(rule, files.covering(rule))
                if rule.excepts and set(rule.patterns) <= set(rule.excepts):
                    yield f"{rule.rule}: {quote(rule.text)} is shadowed by its own `except`"
        network = [rule for each in wider for rule in each.network]
        for own in [r for r in scope.network if is_own(r) and not r.forbid][:_MAX_TARGETS]:
            yield from _named(own, (other for other in network if _reaches(other, own)))
        yield from _of_arguments(scope, files, network)


def _named(rule: FileRule | NetworkRule, others: Iterable[FileRule | NetworkRule]) -> Iterator[str]:
    for other in sorted(others, key=lambda other: not other.forbid):
        by = f"{quote(other.text)} at {other.rule}"
        if other.forbid:
            remedy = ", unless it is under `lift` too" if other.liftable else ""
            wins = f"the forbid {by} always wins{remedy}"
            yield f"{rule.rule}: {quote(rule.text)} is shadowed: {wins}"
            return
        # Of two equal rules, name one. What a built-in grants is fine to spell out again.
        equal = other._replace(rule=rule.rule) == rule
        limited = isinstance(rule, FileRule) and (rule.args is not None or rule.excepts)
        if other is rule or (equal and _line(other.rule) > _line(rule.rule)):
            continue
        if is_own(other) or limited:
            effect = "so its limits have no effect" if limited else "so it can go"
            yield f"{rule.rule}: {quote(rule.text)} is shadowed by the grant {by}, {effect}"
            return


def _line(where: str) -> tuple[str, int]:
    name, _, line = where.rpartition(":")
    return name, int(line) if line.isdigit() else 0


def _of_arguments(scope: BoundScope, files: "_Files", network: list[NetworkRule]) -> Iterator[str]:
    for grant in scope.arguments:
        text = f"{{{grant.argument}}}"
        others: list[FileRule | NetworkRule] = []
        if grant.roots:
            trees = tuple(patterns.join(root, "**") for root in grant.roots)
            others += files.covering(
                FileRule(grant.rule, grant.verb, False, text, trees, grant.roots)
            )
        for check in (c for c in scope.checks if c.url and c.argument == grant.argument):
            limits = [NetworkRule(grant.rule, grant.verb, False, t) for t in check.within or ()]
            others += [other for other in network if all(_reaches(other, one) for one in limits)]
        for other in sorted(others, key=lambda other: not other.forbid)[:1]:
            kind, effect = ("forbid", "nothing") if other.forbid else ("grant", "more than that")
            yield (
                f"{grant.rule}: `{text}` is shadowed by the {kind} {quote(other.text)} at"
                f" {other.rule}, so a call gets {effect}"
            )


class _Files:
    """Rules by the trees that they hold, so that a long policy is not compared in pairs."""

    def __init__(self, rules: Iterable[FileRule]) -> None:
        self._trees: dict[str, list[FileRule]] = defaultdict(list)
        self._wild: list[FileRule] = []
        for rule in rules:
            if rule.args is not None or rule.listing:
                continue
            parts = [patterns.split(pattern) for pattern in rule.patterns]
            if rule.excepts or any(rest != "**" for _, rest in parts):
                self._wild.append(rule)
                continue
            for head, _ in parts:
                self._trees[head].append(rule)

    def covering(self, rule: FileRule) -> list[FileRule]:
        first, *others = map(self._holding, rule.roots)
        return [
            other
            for other in first
            if rule.verb in verbs.of_rule(other)
            and (other.forbid or other.children or not rule.children)
            and all(other in each for each in others)
        ]

    def _holding(self, path: str) -> list[FileRule]:
        found = [rule for top in (path, *ancestors(path)) for rule in self._trees.get(top, ())]
        if os.path.isfile(path):
            found += [r for r in self._wild if path_matcher(r.patterns, r.excepts).matches(path)]
        return found


def _reaches(wide: NetworkRule, narrow: NetworkRule) -> bool:
    outer = targets.of_rule(wide.text, wide.excepts) if wide.verb == narrow.verb else ()
    return all(any(_holds(o, inner) for o in outer) for inner in targets.parse(narrow.text))


def _holds(outer: Target, inner: Target) -> bool:
    if outer.ports[0] > inner.ports[0] or outer.ports[1] < inner.ports[1]:
        return False
    return targets.holds_place(outer, inner)
