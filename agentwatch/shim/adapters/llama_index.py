"""LlamaIndex. Agents and `predict_and_call` know the call's id; tool classes run the body."""

import inspect
from typing import Any

from agentwatch.shim.adapters.dispatch import (
    FrameworkTool,
    Wording,
    called_by,
    caller,
    is_admitted,
    model,
    raise_refusal,
    without,
)
from agentwatch.shim.adapters.seams import Framework, ObjectOverlay

FRAMEWORK = Framework("LlamaIndex", "llama_index.core", tested="llama-index-core 0.14")
_TYPES = "llama_index.core.tools.types"
_FUNCTIONS = "llama_index.core.tools.function_tool"
_AGENTS = "llama_index.core.agent.workflow"
_STRUCTURED_OUTPUT = "llama_index.core.program.function_program"  # whose tools only hold an answer
_DEFAULT_MEMORY_KEY = "chat_history"


def patch(_core: Any) -> None:
    FRAMEWORK.find(_FUNCTIONS, "sync_to_async")
    FRAMEWORK.wrap(_FUNCTIONS, "FunctionTool.call", _wrap_call, uses=("_fn",))
    FRAMEWORK.wrap(_FUNCTIONS, "FunctionTool.acall", _wrap_acall, uses=("_async_fn",))
    base = FRAMEWORK.find(_TYPES, "BaseTool")
    relays = [FRAMEWORK.find(_TYPES, name) for name in ("AsyncBaseTool", "BaseToolAsyncAdapter")]
    but = (*relays, FRAMEWORK.find(_FUNCTIONS, "FunctionTool"))
    for name in ("__call__", "call", "acall"):
        FRAMEWORK.wrap_overrides(base, name, _wrap_whole, but=but)
    for agent in ("BaseWorkflowAgent", "AgentWorkflow"):
        FRAMEWORK.wrap(_AGENTS, f"{agent}.call_tool", _name_agent, takes=("ctx", "ev"))
    for name in ("call_tool_with_selection", "acall_tool_with_selection"):
        FRAMEWORK.wrap("llama_index.core.tools.calling", name, _name_llm, takes=("tool_call",))


def _gated(tool: Any, function: Any) -> Any:
    if is_admitted(id(tool)) or getattr(tool.real_fn, "__module__", "") == _STRUCTURED_OUTPUT:
        return function
    described = FrameworkTool(tool.metadata.get_name(), tool.real_fn, raise_refusal)
    return described.around(function, visible=without(tool.ctx_param_name))


def _wrap_call(call: Any) -> Any:
    def gated(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return call(ObjectOverlay(self, _fn=_gated(self, self._fn)), *args, **kwargs)

    return gated


def _wrap_acall(acall: Any) -> Any:
    async def gated(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        function = self._async_fn
        is_made = getattr(function, "__module__", "") == _FUNCTIONS
        if is_made and self._fn in [cell.cell_contents for cell in function.__closure__ or ()]:
            function = FRAMEWORK.find(_FUNCTIONS, "sync_to_async")(_gated(self, self._fn))
        else:
            function = _gated(self, function)
        return await acall(ObjectOverlay(self, _async_fn=function), *args, **kwargs)

    return gated


def _wrap_whole(method: Any) -> Any:
    """Query engines, retrievers, and classes of the program's own."""

    def gated(tool: Any) -> Any:
        bound, name = method.__get__(tool), tool.metadata.get_name()
        if is_admitted(id(tool)):
            return bound

        def output(text: str, is_error: bool = False) -> Any:
            kind = FRAMEWORK.find(_TYPES, "ToolOutput")
            return kind(name, content=text, raw_input={}, raw_output=text, is_error=is_error)

        wording = Wording(str, lambda result: getattr(result, "is_error", False), output)
        # A result, as LlamaIndex answers some exceptions by calling the tool in another way.
        described = FrameworkTool(
            name, bound, lambda text: output(text, True), key=id(tool), wording=wording
        )
        names = list(tool.metadata.get_parameters_dict().get("properties", ()))
        return described.around(bound, names, without(getattr(tool, "ctx_param_name", None)))

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return gated(self)(*args, **kwargs)

    async def call_async(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await gated(self)(*args, **kwargs)

    return call_async if inspect.iscoroutinefunction(method) else call


def _name_agent(step: Any) -> Any:
    async def named(self: Any, ctx: Any, ev: Any) -> Any:
        is_team = isinstance(self, FRAMEWORK.find(_AGENTS, "AgentWorkflow"))
        role = await ctx.store.get("current_agent_name", default=None) if is_team else self.name
        memory = await ctx.store.get("memory", default=None)
        key = getattr(memory, "session_id", None) or getattr(memory, "chat_store_key", None)
        with called_by(
            model(role, ev.tool_id, session=None if key == _DEFAULT_MEMORY_KEY else key)
        ):
            return await step(self, ctx, ev)

    return named


def _name_llm(call: Any) -> Any:
    def named(tool_call: Any, *args: Any, **kwargs: Any) -> Any:
        with called_by(model(caller.get().role, tool_call.tool_id)):
            return call(tool_call, *args, **kwargs)

    async def named_async(tool_call: Any, *args: Any, **kwargs: Any) -> Any:
        with called_by(model(caller.get().role, tool_call.tool_id)):
            return await call(tool_call, *args, **kwargs)

    return named_async if inspect.iscoroutinefunction(call) else named
