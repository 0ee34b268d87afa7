"""Numbers the scopes that forbid files, so that the kernel can know those files by inode."""

from agentwatch.policy import lifting, verbs
from agentwatch.policy.bound import Bound, BoundScope
from agentwatch.policy.mistakes import PolicyError
from agentwatch.policy.tables import MAX_FORBIDDING_SCOPES

Forbids = tuple[tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...], str], ...]


def forbids_of(scope: BoundScope) -> Forbids:
    """The scope's forbids that can follow a file by its inode."""
    return tuple(
        (verbs.of_rule(rule), rule.patterns, rule.excepts, rule.only)
        for rule in scope.files
        if rule.forbid and rule.args is None and rule.verb in ("read", "write", "exec")
    )


def forbidding_scopes(bound: Bound) -> dict[Forbids, int]:
    """The bit of each scope in `Tables.scopes`. Scopes that forbid the same files share one."""
    bits: dict[Forbids, int] = {}
    for scope in lifting.every_form(bound):
        if forbids := forbids_of(scope):
            bits.setdefault(forbids, 1 << len(bits))
        if len(bits) > MAX_FORBIDDING_SCOPES:
            raise PolicyError(
                f"{scope.where}: over the limit of {MAX_FORBIDDING_SCOPES} scopes with different"
                " forbidden files; move shared rules to `every_tool`"
            )
    return bits
