"""AutoGen 0.2 and AG2, which share the package `autogen`. Their tools cannot be watched."""

from typing import Any

from agentwatch.shim.adapters.seams import Framework

FRAMEWORK = Framework("AutoGen", "autogen", tested="autogen-agentchat 0.7")


def check(package: Any) -> None:
    if hasattr(package, "ConversableAgent"):
        raise FRAMEWORK.unknown("the package `autogen` has no adapter")
