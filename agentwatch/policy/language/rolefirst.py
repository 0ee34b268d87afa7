"""Role-first files, as LLM policy gateways use, turned into tools with roles."""

from collections.abc import Callable

from agentwatch.policy.language.merge import merge
from agentwatch.policy.language.models import (
    VERBS,
    EveryTool,
    PolicyFile,
    Role,
    RolePolicy,
    Rules,
    Tool,
)
from agentwatch.policy.mistakes import PolicyError, quote


def convert(policy: PolicyFile, builtin: Callable[[str], PolicyFile]) -> PolicyFile:
    """The same policy without `policies`."""
    if policy.policies is None:
        return policy
    tools: dict[str, Tool] = {}
    seen: dict[str, str] = {}
    for entry in policy.policies:
        if entry.role in seen:
            raise PolicyError(
                f"{entry.where}: duplicate role {quote(entry.role)}, first at {seen[entry.role]}"
            )
        seen[entry.role] = entry.where
        limits = _limits(entry, builtin)
        for allowed in entry.allowed_tools:
            tool = tools.get(allowed.name) or Tool().model_copy(update={"where": allowed.where})
            roles = dict(tool.roles or {})
            if entry.role in roles:
                raise PolicyError(f"{allowed.where}: duplicate tool {quote(allowed.name)}")
            roles[entry.role] = Role().model_copy(
                update={
                    "where": allowed.where,
                    "args": allowed.parameters,
                    "forbid": limits.forbid,
                    "drop_env": limits.drop_env,
                }
            )
            tools[allowed.name] = tool.model_copy(update={"roles": roles})
    own = {
        "policies": None,
        "extends": ["builtin:default", *policy.extends],
        "unknown_tools": policy.unknown_tools or "block",
    }
    return merge(
        PolicyFile().model_copy(update={"tools": tools}), policy.model_copy(update=own), []
    )


def _limits(entry: RolePolicy, builtin: Callable[[str], PolicyFile]) -> EveryTool:
    """The built-in lists that the entry's switches ask for, as rules of that entry."""
    scope = EveryTool()
    if not entry.can_read_secrets:
        scope = merge(scope, builtin("no-secrets").every_tool, [])
    if not entry.can_access_payment_apis:
        scope = merge(scope, builtin("no-payments").every_tool, [])
    placed = {"where": entry.where}
    forbid = {v: [r.model_copy(update=placed) for r in getattr(scope.forbid, v)] for v in VERBS}
    return scope.model_copy(update={"forbid": Rules().model_copy(update=forbid)})
