"""What `lift` means: among scopes that apply together, it is an exception to each liftable forbid.

The kernel knows nothing of lifts. It is given the forbids that remain.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from agentwatch.policy import verbs
from agentwatch.policy.bound import Bound, BoundScope, FileRule, NetworkRule
from agentwatch.policy.matching import patterns


def in_force(scopes: Sequence[BoundScope]) -> tuple[BoundScope, ...]:
    """The scopes, with their forbids less what any of them lifts."""
    files = tuple(lift for scope in scopes for lift in scope.lifted_files)
    network = tuple(lift for scope in scopes for lift in scope.lifted_network)
    if not files and not network:
        return tuple(scopes)
    return tuple(
        scope._replace(files=_files(scope.files, files), network=_network(scope.network, network))
        for scope in scopes
    )


def every_form(bound: Bound) -> list[BoundScope]:
    """Each scope as it is in force, once for each different list of its forbidden files."""
    forms = (scope for chain in bound.chains() for scope in in_force(chain))
    return list({id(scope.files): scope for scope in forms}.values())


def may_meet(lift: FileRule, forbid: FileRule) -> bool:
    """False only if no path matches both."""
    starts = [patterns.fragments(pattern)[0] for pattern in lift.patterns]
    others = [patterns.fragments(pattern)[0] for pattern in forbid.patterns]
    return any(a.startswith(b) or b.startswith(a) for a in starts for b in others)


@lru_cache(maxsize=64)  # most profiles share the lifts of `everywhere`, and so the result
def _files(rules: tuple[FileRule, ...], lifts: tuple[FileRule, ...]) -> tuple[FileRule, ...]:
    left = tuple(part for rule in rules for part in _parts(rule, lifts))
    return rules if left == rules else left


def _parts(rule: FileRule, lifts: tuple[FileRule, ...]) -> Iterator[FileRule]:
    """A forbid of `read` speaks for every verb, and a lift only for those that it would grant."""
    near = [lift for lift in lifts if rule.liftable and may_meet(lift, rule)]
    if not near:
        yield rule
        return
    covered = verbs.of_rule(rule)
    by_exceptions: dict[tuple[str, ...], list[str]] = {}
    for verb in covered:
        lifted = (p for lift in near if verb in verbs.of_rule(lift) for p in lift.patterns)
        by_exceptions.setdefault(tuple(dict.fromkeys(lifted)), []).append(verb)
    for more, kept in by_exceptions.items():
        spared = tuple(verb for verb in covered if verb not in kept)
        yield rule._replace(excepts=rule.excepts + more, spared=spared)


@lru_cache(maxsize=64)
def _network(
    rules: tuple[NetworkRule, ...], lifts: tuple[NetworkRule, ...]
) -> tuple[NetworkRule, ...]:
    return tuple(
        rule._replace(excepts=tuple(lift.text for lift in lifts if lift.verb == rule.verb))
        if rule.liftable
        else rule
        for rule in rules
    )
