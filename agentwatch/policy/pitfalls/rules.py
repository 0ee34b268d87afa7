"""Which rules a warning may be about, and what applies beside them."""

from collections.abc import Iterator
from typing import NamedTuple

from agentwatch.policy import lifting
from agentwatch.policy.bound import GUARD, ArgumentRule, Bound, BoundScope, FileRule, NetworkRule
from agentwatch.policy.language import models


class WrittenRule(NamedTuple):
    side: str  # allow, forbid or lift
    verb: str
    text: str
    rule: models.PathRule | models.ProgramRule | models.TargetRule


def is_own(rule: FileRule | NetworkRule | ArgumentRule) -> bool:
    """Written by the user, who can therefore change it."""
    return rule.rule != GUARD and not rule.rule.startswith(models.BUILTIN)


def written(policy: models.PolicyFile) -> Iterator[WrittenRule]:
    """The user's own rules, but for those that an argument fills in."""
    for scope in policy.scopes():
        for side in ("allow", "forbid", "lift"):
            for verb, rule in getattr(scope, side).each():
                text = getattr(rule, rule.shorthand)
                if not (
                    rule.where.startswith(models.BUILTIN) or models.PLACEHOLDER.fullmatch(text)
                ):
                    yield WrittenRule(side, verb, text, rule)


def with_wider(bound: Bound) -> Iterator[tuple[BoundScope, tuple[BoundScope, ...]]]:
    """Each scope, and the scopes that apply wherever it does, itself last."""
    for scopes in [(bound.everywhere,), *bound.chains()]:
        spelt = tuple(map(BoundScope.as_written, lifting.in_force(scopes)))
        yield spelt[-1], spelt
