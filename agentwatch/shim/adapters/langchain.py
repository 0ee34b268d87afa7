"""LangChain and LangGraph, where every tool goes through `BaseTool.run` or `arun`."""

import importlib.util
from typing import Any

from agentwatch.shim.adapters.dispatch import (
    Args,
    FrameworkTool,
    Refusal,
    Requester,
    called_by,
    caller,
    model,
    raise_refusal,
)
from agentwatch.shim.adapters.seams import Framework, ObjectOverlay

FRAMEWORK = Framework("LangChain", "langchain_core", tested="langchain-core 1.9")
_BASE = "langchain_core.tools.base"


def check(_tools: Any) -> None:
    """The module that `patch` waits for is loaded lazily, so see that it is there to be loaded."""
    if importlib.util.find_spec(_BASE) is None:
        raise FRAMEWORK.unknown(f"it has no {_BASE}")


def patch(_base: Any) -> None:
    FRAMEWORK.find(_BASE, "BaseTool._filter_injected_args")
    FRAMEWORK.find(_BASE, "_get_runnable_config_param")
    takes = ("tool_call_id", "metadata")
    FRAMEWORK.wrap(_BASE, "BaseTool.run", _wrap_run, takes=takes, uses=("_run",))
    FRAMEWORK.wrap(_BASE, "BaseTool.arun", _wrap_arun, takes=takes, uses=("_arun",))


def _wrap_run(run: Any) -> Any:
    def gated_run(self: Any, *args: Any, **kwargs: Any) -> Any:
        code = getattr(self, "func", None) or self._run
        try:
            with called_by(_caller(kwargs)):
                return run(ObjectOverlay(self, _run=_gated(self, self._run, code)), *args, **kwargs)
        except Refusal as refusal:
            return _error_message(self, kwargs, refusal)

    return gated_run


def _wrap_arun(arun: Any) -> Any:
    async def gated_arun(self: Any, *args: Any, **kwargs: Any) -> Any:
        inherited = self._arun.__module__.startswith("langchain_core.")
        code = getattr(self, "coroutine", None) or getattr(self, "func", None)
        code = code or (self._run if inherited else self._arun)
        try:
            with called_by(_caller(kwargs)):
                overlay = ObjectOverlay(self, _arun=_gated(self, self._arun, code))
                return await arun(overlay, *args, **kwargs)
        except Refusal as refusal:
            return _error_message(self, kwargs, refusal)

    return gated_arun


def _gated(tool: Any, body: Any, code: Any) -> Any:
    config_parameter = FRAMEWORK.find(_BASE, "_get_runnable_config_param")

    def from_the_model(args: Args) -> Args:
        injected = (config_parameter(body), config_parameter(tool._run))
        return {k: v for k, v in tool._filter_injected_args(args).items() if k not in injected}

    return FrameworkTool(tool.name, code, raise_refusal).around(body, visible=from_the_model)


def _caller(kwargs: Args) -> Requester:
    role = _role(kwargs.get("metadata") or {}) or caller.get().role
    call_id = kwargs.get("tool_call_id")
    given = (kwargs.get("config") or {}).get("configurable") or {}
    session = given.get("thread_id") or given.get("session_id")
    user = given.get("langgraph_auth_user_id") or given.get("user_id")
    return model(role, call_id, session=session, user=user)._replace(is_model=bool(call_id))


def _role(metadata: Args) -> str | None:
    """As the program states it, else the agent's name, else the node that holds its subgraph."""
    if role := metadata.get("agentwatch_role") or metadata.get("lc_agent_name"):
        return str(role)
    *graphs, _node = str(metadata.get("langgraph_checkpoint_ns", "")).split("|")
    names = [graph.partition(":")[0] for graph in graphs if ":" in graph]
    return names[-1] if names else None


def _error_message(tool: Any, kwargs: Args, refusal: Refusal) -> Any:
    message = FRAMEWORK.find("langchain_core.messages", "ToolMessage")
    return message(
        str(refusal), tool_call_id=kwargs["tool_call_id"], name=tool.name, status="error"
    )
