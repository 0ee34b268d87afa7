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
    "crewai": "crewai.patch",
    "langchain_core.tools": "langchain.check",
    "langchain_core.tools.base": "langchain.patch",
}


@functools.cache
def watch() -> None:
    if in_run():
        installer.install()
        for name, adapter in _ADAPTERS.items():
            when_imported(name, functools.partial(_apply, adapter))


def _apply(adapter: str, module: Any) -> None:
    name, _, function = adapter.partition(".")
    getattr(importlib.import_module(f"{__name__}.{name}"), function)(module)
