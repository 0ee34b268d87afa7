"""Pydantic AI. Its tool manager sees every call, and a function toolset runs the body."""

import dataclasses
import functools
from typing import Any

from agentwatch.shim.adapters.argument_objects import spread
from agentwatch.shim.adapters.dispatch import (
    Args,
    FrameworkTool,
    Requester,
    called_by,
    caller,
    is_admitted,
    model,
)
from agentwatch.shim.adapters.seams import Framework, ObjectOverlay

FRAMEWORK = Framework("Pydantic AI", "pydantic_ai", tested="pydantic-ai 2.85")
_FUNCTIONS = "pydantic_ai.toolsets.function"


def patch(_package: Any) -> None:
    FRAMEWORK.find("pydantic_ai.exceptions", "ToolFailed")
    schema_call = FRAMEWORK.find("pydantic_ai._function_schema", "FunctionSchema.call")
    FRAMEWORK.expect(schema_call, uses=("function",))
    FRAMEWORK.wrap(
        "pydantic_ai.tool_manager",
        "ToolManager._raw_execute",
        _wrap_manager,
        uses=("toolset", "call_tool"),
    )
    FRAMEWORK.wrap(
        _FUNCTIONS,
        "FunctionToolset.call_tool",
        _wrap_function_toolset,
        takes=("name", "tool_args", "ctx", "tool"),
        uses=("call_func",),
    )


def _wrap_manager(execute: Any) -> Any:
    def execute_gated(self: Any, *args: Any, **kwargs: Any) -> Any:
        toolset = ObjectOverlay(self.toolset, call_tool=functools.partial(_call, self.toolset))
        return execute(ObjectOverlay(self, toolset=toolset), *args, **kwargs)

    return execute_gated


async def _call(toolset: Any, name: str, args: Args, ctx: Any, tool: Any) -> Any:
    leaf = tool
    while hasattr(leaf, "source_tool"):
        leaf = leaf.source_tool
    runner = type(leaf.toolset).call_tool
    if runner is FRAMEWORK.find(_FUNCTIONS, "FunctionToolset.call_tool") and _schema(leaf):
        with called_by(_model(ctx)._replace(tool=name)):  # the gate is at the function itself
            return await toolset.call_tool(name, args, ctx, tool)
    code = getattr(_schema(leaf), "function", runner)
    described = FrameworkTool(name, code, _fail, _model(ctx), key=ctx.tool_call_id)
    return await described.call_async(args, lambda args: toolset.call_tool(name, args, ctx, tool))


def _wrap_function_toolset(call_tool: Any) -> Any:
    async def gated(self: Any, name: str, tool_args: Args, ctx: Any, tool: Any) -> Any:
        schema = _schema(tool)
        if schema and not (ctx.tool_call_id and is_admitted(ctx.tool_call_id)):
            shown = caller.get().tool or name  # with a toolset's prefix, as the model has it
            function = _gated(
                FrameworkTool(shown, schema.function, _fail, _model(ctx)), schema, ctx
            )
            call = functools.partial(type(schema).call, ObjectOverlay(schema, function=function))
            tool = dataclasses.replace(tool, call_func=call)
        return await call_tool(self, name, tool_args, ctx, tool)

    return gated


def _gated(tool: FrameworkTool, schema: Any, ctx: Any) -> Any:
    """If the one parameter is an object, its fields are the arguments, as for the model."""
    name = schema.single_arg_name
    if name is None or name in schema.positional_fields:
        return tool.around(
            tool.code, visible=lambda args: {k: v for k, v in args.items() if v is not ctx}
        )

    def gated(*context: Any, **kwargs: Any) -> Any:
        call = tool.call_async if schema.is_async else tool.call
        return call(*spread(kwargs[name], lambda given: tool.code(*context, **{name: given})))

    return gated


def _schema(tool: Any) -> Any:
    found = getattr(getattr(tool, "call_func", None), "__self__", None)
    return found if hasattr(found, "function") else None


def _model(ctx: Any) -> Requester:
    role = getattr(getattr(ctx, "agent", None), "name", None)
    session, user = (getattr(ctx, name, None) for name in ("conversation_id", "user_id"))
    return model(role, ctx.tool_call_id, session=session, user=user)


def _fail(text: str) -> None:
    """Not `ModelRetry`, of which the second ends the agent's run."""
    raise FRAMEWORK.find("pydantic_ai.exceptions", "ToolFailed")(text)
