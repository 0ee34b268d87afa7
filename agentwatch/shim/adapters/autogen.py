"""AutoGen. AgentChat knows the agent's name; the core's tools and workbenches run the body."""

import contextlib
import contextvars
import functools
import inspect
from collections.abc import AsyncIterator, Mapping
from typing import Any

from agentwatch.shim.adapters.argument_objects import spread
from agentwatch.shim.adapters.dispatch import (
    Args,
    FrameworkTool,
    Requester,
    Wording,
    called_by,
    caller,
    is_admitted,
    model,
    raise_refusal,
    without,
)
from agentwatch.shim.adapters.seams import Framework, ObjectOverlay

FRAMEWORK = Framework("AutoGen", "autogen_core", tested="autogen-agentchat 0.7")
_TOOLS = "autogen_core.tools"
_AGENTS = "autogen_agentchat.agents"
_HANDOFFS = "autogen_agentchat.base._handoff"  # which take place whatever their tool answers


def patch(_core: Any) -> None:
    FRAMEWORK.expect(FRAMEWORK.find(_TOOLS, "FunctionTool.run"), uses=("_func",))
    takes = ("call_id",)
    FRAMEWORK.wrap(_TOOLS, "BaseTool.run_json", _wrap_run, takes=takes, uses=("run",))
    FRAMEWORK.wrap(
        _TOOLS, "BaseStreamTool.run_json_stream", _wrap_stream, takes=takes, uses=("run_stream",)
    )
    FRAMEWORK.wrap_overrides(FRAMEWORK.find(_TOOLS, "BaseTool"), "run_json", _wrap_own_run)
    workbench, static = (FRAMEWORK.find(_TOOLS, name) for name in ("Workbench", "StaticWorkbench"))
    FRAMEWORK.wrap_overrides(workbench, "call_tool", _wrap_workbench, but=(static,))


def patch_agents(_agents: Any) -> None:
    takes = ("tool_call", "agent_name")
    FRAMEWORK.wrap(_AGENTS, "AssistantAgent._execute_tool_call", _name_agent, takes=takes)
    FRAMEWORK.wrap(_AGENTS, "CodeExecutorAgent.execute_code_block", _wrap_code)


def _name_agent(execute: Any) -> Any:
    bind = inspect.signature(execute).bind

    async def named(*args: Any, **kwargs: Any) -> Any:
        given = bind(*args, **kwargs).arguments
        with called_by(model(given["agent_name"], given["tool_call"].id)):
            return await execute(*args, **kwargs)

    return named


def _described(name: str, code: Any, call_id: str | None, **more: Any) -> FrameworkTool:
    who = caller.get()
    if not who.is_model:  # an agent of the core's runtime has its type for a name
        role = who.role
        with contextlib.suppress(RuntimeError):
            role = role or FRAMEWORK.find("autogen_core", "MessageHandlerContext").agent_id().type
        who = model(role, call_id) if call_id else Requester(role)
    return FrameworkTool(
        name, code, more.pop("refusal", raise_refusal), who, (name, call_id), **more
    )


def _wrap_run(run_json: Any) -> Any:
    of_function = FRAMEWORK.find(_TOOLS, "FunctionTool.run")

    async def gated(self: Any, args: Args, cancellation_token: Any, call_id: Any = None) -> Any:
        code = getattr(self, "_func", self.run)
        if is_admitted((self.name, call_id)) or getattr(code, "__module__", "") == _HANDOFFS:
            return await run_json(self, args, cancellation_token, call_id)
        tool = _described(self.name, code, call_id)
        if type(self).run is of_function:
            function = tool.around(code, visible=without("cancellation_token"))
            if not inspect.iscoroutinefunction(code):  # its thread gets no context, nor its span
                function = functools.partial(contextvars.copy_context().run, function)
            run = functools.partial(of_function, ObjectOverlay(self, _func=function))
        else:
            run = functools.partial(_run_class, self, tool)
        return await run_json(ObjectOverlay(self, run=run), args, cancellation_token, call_id)

    return gated


async def _run_class(target: Any, tool: FrameworkTool, given: Any, token: Any) -> Any:
    result = await tool.call_async(*spread(given, lambda args: target.run(args, token)))
    rebuild = getattr(target.return_type(), "model_validate", None)  # after `isolate: process`
    return rebuild(result) if rebuild and isinstance(result, dict) else result


def _wrap_stream(run_json_stream: Any) -> Any:
    def gated(self: Any, args: Args, cancellation_token: Any, call_id: Any = None) -> Any:
        tool = _described(self.name, self.run_stream, call_id)

        def run_stream(given: Any, token: Any) -> AsyncIterator[Any]:
            return tool.stream_async(*spread(given, lambda args: self.run_stream(args, token)))

        target = self if is_admitted(tool.key) else ObjectOverlay(self, run_stream=run_stream)
        return run_json_stream(target, args, cancellation_token, call_id)

    return gated


def _wrap_own_run(method: Any) -> Any:
    async def gated(self: Any, args: Args, cancellation_token: Any, call_id: Any = None) -> Any:
        def run(admitted: Args) -> Any:
            return method(self, admitted, cancellation_token, call_id=call_id)

        tool = _described(self.name, method, call_id)
        return await (run(args) if is_admitted(tool.key) else tool.call_async(dict(args), run))

    return gated


def _wrap_workbench(method: Any) -> Any:
    async def gated(self: Any, name: str, arguments: Any = None, *rest: Any, **more: Any) -> Any:
        def run(admitted: Args) -> Any:
            return method(self, name, admitted, *rest, **more)

        def result(text: str, is_error: bool = False) -> Any:
            parts = [FRAMEWORK.find(_TOOLS, "TextResultContent")(content=text)]
            return FRAMEWORK.find(_TOOLS, "ToolResult")(name=name, result=parts, is_error=is_error)

        wording = Wording(lambda done: done.to_text("[image]"), lambda done: done.is_error, result)
        refusal = functools.partial(result, is_error=True)
        tool = _described(name, method, more.get("call_id"), refusal=refusal, wording=wording)
        if is_admitted(tool.key):
            return await run(arguments)
        if not isinstance(arguments, Mapping | None):
            return refusal(f"agentwatch blocked a call of {name}: its arguments are no object")
        return await tool.call_async(dict(arguments or {}), run)

    return gated


def _wrap_code(execute: Any) -> Any:
    async def gated(self: Any, code_blocks: Any, cancellation_token: Any) -> Any:
        result = FRAMEWORK.find("autogen_core.code_executor", "CodeResult")
        wording = Wording(
            lambda done: done.output, lambda done: done.exit_code, functools.partial(result, 0)
        )
        who, refusal = model(self.name), functools.partial(result, 1)
        tool = FrameworkTool("execute_code", execute, refusal, who, wording=wording)
        args = {"code": "\n".join(block.code for block in code_blocks)}
        return await tool.call_async(args, lambda _: execute(self, code_blocks, cancellation_token))

    return gated
