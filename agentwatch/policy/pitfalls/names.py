"""Names of tools, roles, arguments, variables and labels, and patterns, that nothing will match."""

import re
from collections.abc import Iterator

from agentwatch.policy.language import models
from agentwatch.policy.mistakes import quote
from agentwatch.policy.pitfalls import foreign, rules

_VARIABLES = re.compile(r"(?!\.\*)[\w*?\[\]!.%()-]+(?<!\.\*)", re.ASCII)


def find(policy: models.PolicyFile) -> Iterator[str]:
    for pattern in policy.redact:
        why = None if pattern.isprintable() else foreign.unseen(pattern)
        if re.fullmatch(r"/.+/[gi]*", pattern) and pattern.count("/") == 2 and "[" in pattern:
            why = "write it without the slashes around it"
        if why:
            yield f"{policy.where}: the `redact` pattern {quote(pattern)} masks nothing: {why}"
    for name, secret in policy.secrets.items():
        if secret.enabled is False and not secret.send_to:
            yield f"{secret.where}: no base has a secret {quote(name)}, so nothing is turned off"
    for scope in policy.scopes():
        for name in getattr(scope, "drop_env", ()):
            if not _VARIABLES.fullmatch(name):
                why = (
                    foreign.unseen(name)
                    or "give one name an item, with no `$` and `*` for any text"
                )
                yield f"{scope.where}: `drop_env` {quote(name)} matches nothing: {why}"
        if isinstance(scope, models.Role):
            yield from _of_arguments(scope)
    yield from _of_tools(policy.tools)
    for step in rules.steps(policy) if policy.unknown_tools == "block" else ():
        for name in step.tools:
            if "*" not in name and name not in policy.tools:
                yield f"{step.where}: the tool {quote(name)} is not under `tools`, so it never runs"


def _of_arguments(scope: models.Role) -> Iterator[str]:
    for name, checks in scope.args.items():
        why = foreign.unseen(name)
        if re.search(r"[*,{.\[]", name) and not any(check.required is not None for check in checks):
            why = why or "it is one whole name; use `when` for a part of an argument"
        for check in checks:
            if why:
                yield f"{check.where}: the argument {quote(name)} matches nothing: {why}"
            if check.pattern and (odd := re.search(r"[\x08\xa0\u200b]|\n$", check.pattern)):
                yield f"{check.where}: the `pattern` matches nothing: {foreign.unseen(odd[0])}"


def _of_tools(tools: dict[str, models.Tool]) -> Iterator[str]:
    given = {label for tool in tools.values() for label in tool.taints}
    first: dict[str, str] = {}
    for name, tool in tools.items():
        where, why = tool.where, foreign.unseen(name)
        if re.fullmatch(r".*\*.*|[\w.-]+((, ?|\|)[\w.-]+)+", name):
            why = why or "it is one whole name; list each tool, or use `every_tool`"
        if why:
            yield f"{where}: the tool {quote(name)} may match no call: {why}"
        elif (other := first.setdefault(name.casefold(), name)) != name:
            yield f"{where}: {quote(name)} and {quote(other)} are two tools, and share no rules"
        for label in (label for label in tool.refuses if label not in given):
            yield f"{where}: `refuses: {label}` matches nothing: no tool has it under `taints`"
        if tool.roles == {}:
            yield f"{where}: the `roles` of {quote(name)} match nothing, so every call is blocked"
        seen = set()
        for role in map(str.strip, tool.roles or ()):
            if why := foreign.unseen(role):
                yield f"{where}: the role {quote(role)} may match no call: {why}"
            elif role in seen:
                yield f"{where}: the role {quote(role)} is listed twice, and only the last applies"
            seen.add(role)
