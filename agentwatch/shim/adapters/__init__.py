"""One adapter for each framework, applied as the framework is imported."""

import functools
import importlib
from typing import Any

from agentwatch.core.client import in_run
from agentwatch.shim.patches import installer
from agentwatch.shim.patches.imports import when_imported

# The module whose import is waited for, and the function in this package that then patches it.
_ADAPTERS = {
    "agents": "openai_agents.patch",
    "autogen": "autogen_classic.check",
    "autogen_agentchat.agents": "autogen.patch_agents",
    "autogen_core": "autogen.patch",
    "crewai": "crewai.patch",
    "google.adk": "google_adk.patch",
    "langchain_core.tools": "langchain.check",
    "langchain_core.tools.base": "langchain.patch",
    "llama_index.core": "llama_index.patch",
    "pydantic_ai": "pydantic_ai.patch",
    "smolagents": "smolagents.patch",
    "strands": "strands.patch",
}


@functools.cache
def watch() -> None:
    if in_run():
        installer.install()
        for name, adapter in _ADAPTERS.items():
            when_imported(name, functools.partial(_apply, adapter))


def _apply(adapter: str, module: Any) -> None:
    name, _, function = adapter.partition(".")
    found = importlib.import_module(f"{__name__}.{name}")
    found.FRAMEWORK.enter(getattr(found, function), module)
