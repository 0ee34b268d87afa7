"""Which rules a warning may be about, and what applies beside them."""

from collections.abc import Iterator
from typing import NamedTuple

from agentwatch.policy import lifting
from agentwatch.policy.bound import GUARD, ArgumentRule, Bound, BoundScope, BoundSecret, ScopeRule
from agentwatch.policy.language import models
from agentwatch.policy.language.fields import Model


class WrittenRule(NamedTuple):
    side: str  # allow, forbid, lift or alert
    verb: str
    text: str
    rule: Model

    @property
    def is_target(self) -> bool:
        return self.rule.shorthand == "target"


def is_own(rule: ScopeRule | ArgumentRule | BoundSecret) -> bool:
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
    for step in steps(policy):
        for verb, rule in step.each():
            if verb != "signal" and not rule.where.startswith(models.BUILTIN):
                yield WrittenRule("alert", verb, getattr(rule, rule.shorthand), rule)


def steps(policy: models.PolicyFile) -> Iterator[models.WatchedStep]:
    return (step for alert in policy.alerts.values() for step in (alert.after, alert.then) if step)


def with_wider(bound: Bound) -> Iterator[tuple[BoundScope, tuple[BoundScope, ...]]]:
    """Each scope, and the scopes that apply wherever it does, itself last."""
    for scopes in [(bound.everywhere,), *bound.chains()]:
        spelt = tuple(map(BoundScope.as_written, lifting.in_force(scopes)))
        yield spelt[-1], spelt
