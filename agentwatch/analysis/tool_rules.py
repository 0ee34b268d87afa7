"""Rules that bind only calls, and so do nothing in a run that makes none."""

from collections.abc import Iterator

from agentwatch.policy.bound import Bound

_BUILTIN = "builtin:"


def unapplied(bound: Bound) -> str | None:
    """What to tell of a run with no call. None if only built-in policies have rules for tools."""
    place = next((place for place in _places(bound) if not place.startswith(_BUILTIN)), None)
    if place is None:
        return None
    return f"the run made no call, so no rule for tools was applied, such as that at {place}"


def _places(bound: Bound) -> Iterator[str]:
    yield from (tool.scope.where for tool in bound.tools.values())
    yield from (rego.rule for rego in bound.rego)
    yield from (rule.rule for rule in bound.every_tool.written_rules())
