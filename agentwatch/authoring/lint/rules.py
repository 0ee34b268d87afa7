"""What the lint checks ask of bound rules."""

from collections.abc import Iterator

from agentwatch.policy import lifting
from agentwatch.policy.bound import GUARD, ArgumentRule, BoundScope, FileRule, NetworkRule
from agentwatch.policy.compile.compiler import Compiled


def is_own(rule: FileRule | NetworkRule | ArgumentRule) -> bool:
    """Written by the user, who can therefore change it."""
    return rule.rule != GUARD and not rule.rule.startswith("builtin:")


def with_wider(compiled: Compiled) -> Iterator[tuple[BoundScope, tuple[BoundScope, ...]]]:
    """Each scope, and the scopes that apply wherever it does, itself last."""
    for scopes in [(compiled.bound.everywhere,), *(each.scopes for each in compiled.profiles())]:
        written = tuple(map(BoundScope.as_written, lifting.in_force(scopes)))
        yield written[-1], written
