"""Tie an agent's actions to the tool calls that caused them."""

# Every command imports this package, so each name is loaded when it is first used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from agentwatch.core.errors import Blocked, ToolError
    from agentwatch.policy.language.builder import Policy
    from agentwatch.shim.api import session, tool, tool_call

__all__ = ["Blocked", "Policy", "ToolError", "session", "tool", "tool_call"]

_HOMES = {
    "Blocked": "agentwatch.core.errors",
    "Policy": "agentwatch.policy.language.builder",
    "ToolError": "agentwatch.core.errors",
    "session": "agentwatch.shim.api",
    "tool": "agentwatch.shim.api",
    "tool_call": "agentwatch.shim.api",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'agentwatch' has no attribute {name!r}")
        value = globals()[name] = getattr(__import__(_HOMES[name], fromlist=[name]), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
