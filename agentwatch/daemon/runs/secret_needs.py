"""Which values a run's supervisor must fetch before the run can be prepared."""

from typing import Any

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.wire import Message
from agentwatch.policy.bound import Bound


def unmet(bound: Bound, request: Message) -> list[list[Any]] | None:
    """Each as a `WantedSecret`. None if the request has seen to them."""
    wanted = [
        [each.name, each.rule, each.file, each.is_file_named, each.optional, list(each.variables)]
        for each in bound.secrets
    ]
    if "secrets_for" not in request and wanted:
        raise AgentwatchError("the policy has `secrets`, and this `agentwatch run` is too old")
    return wanted if wanted != request.get("secrets_for", []) else None


def why_not_reloadable(before: Bound, after: Bound, held: frozenset[str]) -> str | None:
    known = {each.name: (each.file, each.is_file_named) for each in before.secrets}
    for each in after.secrets:
        source = each.file, each.is_file_named
        if known.get(each.name, source if each.name in held else None) != source:
            return (
                f"the secret {each.name} is new or has another `file`, and values are taken only"
                " at a run's start"
            )
    return None
