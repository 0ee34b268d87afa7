"""The formats in which releases have stored a bound policy, and the steps between them.

A field at its default is not stored. So a new field with a default needs no new format, while
renaming a field, or changing its default or its meaning, needs a migration here. Migrations work
on plain JSON and never look at today's classes.
"""

from typing import Any

from agentwatch.core.versions import JsonObject, Versions

# Format 1 stored these as lists, in this order.
_TOOL_1 = "scope roles taints refuses isolate background sha256"
_SCOPE_1 = "where files network drop_env arguments checks when approval log"
_RULES_1 = {
    "files": "rule verb forbid text patterns roots excepts args children listing",
    "network": "rule verb forbid text",
    "arguments": "rule verb argument tree roots",
    "checks": "rule argument required constrain max_length min max pattern allowed_values "
    "within paths url",
}


def _name_the_fields(policy: JsonObject) -> JsonObject:
    """Format 1 to 2."""

    def named(order: str, row: list[Any]) -> JsonObject:
        return dict(zip(order.split(), row, strict=True))

    def scope(row: list[Any]) -> JsonObject:
        fields = named(_SCOPE_1, row)
        for kind, order in _RULES_1.items():
            fields[kind] = [named(order, rule) for rule in fields[kind]]
        return fields

    def tool(row: list[Any]) -> JsonObject:
        fields = named(_TOOL_1, row)
        fields["scope"] = scope(fields["scope"])
        if fields["roles"] is not None:
            fields["roles"] = {name: scope(role) for name, role in fields["roles"].items()}
        return fields

    scopes = {name: scope(policy[name]) for name in ("everywhere", "orchestrator", "every_tool")}
    tools = {name: tool(row) for name, row in policy["tools"].items()}
    return {"machine": {}, **policy, **scopes, "tools": tools}


VERSIONS = Versions([_name_the_fields])
