"""Strands Agents, where every tool runs in its `stream`."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any

from agentwatch.shim.adapters.dispatch import (
    Args,
    FrameworkTool,
    Requester,
    Wording,
    is_admitted,
    model,
    without,
)
from agentwatch.shim.adapters.seams import Framework, ObjectOverlay, holds

FRAMEWORK = Framework("Strands Agents", "strands", tested="strands-agents 1.70")
_DECORATED = "strands.tools.decorator", "DecoratedFunctionTool"
_OF_MODULE = "strands.tools.tools", "PythonAgentTool"
_EVENTS = "strands.types._events"
_STRUCTURED_OUTPUT = "strands.tools.structured_output."  # whose tool only holds an answer


def patch(package: Any) -> None:
    if not hasattr(package, "Agent") or not holds(package, "tools"):
        return
    for name in ("ToolResultEvent", "ToolInterruptEvent"):
        FRAMEWORK.find(_EVENTS, name)
    for (module, kind), gate in ((_DECORATED, _gate_decorated), (_OF_MODULE, _gate_module)):
        wrapper = functools.partial(_wrap_stream, gate)
        FRAMEWORK.wrap(module, f"{kind}.stream", wrapper, uses=("_tool_func",))
    base = FRAMEWORK.find("strands.types.tools", "AgentTool")
    but = FRAMEWORK.find(*_DECORATED), FRAMEWORK.find(*_OF_MODULE)
    FRAMEWORK.wrap_overrides(base, "stream", functools.partial(_wrap_stream, _gate_whole), but=but)


def _wrap_stream(gate: Callable[..., Any], stream: Any) -> Any:
    def gated(self: Any, tool_use: Args, invocation_state: Args, **kwargs: Any) -> Any:
        def start(tool: Any, use: Args = tool_use) -> Any:
            return stream(tool, use, invocation_state, **kwargs)

        key = (self.tool_name, tool_use.get("toolUseId"))
        if is_admitted(key) or stream.__module__.startswith(_STRUCTURED_OUTPUT):
            return start(self)
        # Agents that run side by side may share the state, but not the context.
        agent = getattr(kwargs.get("_tool_context"), "agent", invocation_state.get("agent"))
        code = getattr(self, "_tool_func", stream)
        refusal = functools.partial(_result, tool_use, "error")
        tool = FrameworkTool(self.tool_name, code, refusal, _model(agent, tool_use), key)
        return gate(self, tool, tool_use, start)

    return gated


def _model(agent: Any, use: Args) -> Requester:
    """Not the agent's `session_id`, which without a manager differs for each agent of a team."""
    stated = getattr(agent, "trace_attributes", None) or {}
    session = getattr(getattr(agent, "_session_manager", None), "session_id", None)
    role, session = getattr(agent, "name", None), session or stated.get("session.id")
    return model(role, use.get("toolUseId"), session=session, user=stated.get("user.id"))


def _result(use: Args, status: str, text: str) -> Args:
    return {"toolUseId": use.get("toolUseId"), "status": status, "content": [{"text": text}]}


def _input(use: Args) -> Args:
    given = use.get("input") or {}
    return given if isinstance(given, dict) else {"input": given}


def _gate_decorated(target: Any, tool: FrameworkTool, _use: Args, start: Any) -> Any:
    hidden = without("agent", getattr(target._metadata, "_context_param", None))
    function = tool.around(tool.code, visible=hidden, streams=inspect.isasyncgenfunction(tool.code))
    return start(ObjectOverlay(target, _tool_func=function))


def _gate_module(target: Any, tool: FrameworkTool, use: Args, start: Any) -> Any:
    """Its function takes the whole request, and returns a whole result."""

    def text(result: Args) -> str:
        return "\n".join(str(part.get("text", part)) for part in result.get("content", ()))

    success = functools.partial(_result, use, "success")
    wording = Wording(text, lambda result: result.get("status") == "error", success)
    tool, asked = dataclasses.replace(tool, wording=wording), _input(use)

    def body(state: Args, args: Args) -> Any:
        return tool.code(use if args is asked else {**use, "input": args}, **state)

    def run(_use: Args, /, **state: Any) -> Any:
        return tool.call(asked, functools.partial(body, state))

    async def run_async(_use: Args, /, **state: Any) -> Any:
        return await tool.call_async(asked, functools.partial(body, state))

    function = run_async if inspect.iscoroutinefunction(tool.code) else run
    return start(ObjectOverlay(target, _tool_func=function))


async def _gate_whole(
    target: Any, tool: FrameworkTool, use: Args, start: Any
) -> AsyncIterator[Any]:
    """Strands stops reading at the result, so the call is ended before that is passed on."""
    result, interrupt = (FRAMEWORK.find(_EVENTS, f"Tool{k}Event") for k in ("Result", "Interrupt"))
    refusal, asked, last = tool.refusal, _input(use), None
    tool = dataclasses.replace(tool, refusal=lambda text: result(refusal(text)))
    source: Any = tool.stream_async(
        asked, lambda args: start(target, use if args is asked else {**use, "input": args})
    )
    async with contextlib.aclosing(source) as events:
        async for event in events:
            if isinstance(event, result | interrupt):
                last = event
                break
            yield event
    if last is not None:
        yield last
