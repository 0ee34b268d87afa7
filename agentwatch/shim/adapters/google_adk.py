"""Google's Agent Development Kit: every tool's `run_async`, and code executors."""

from typing import Any

from agentwatch.shim.adapters.dispatch import (
    Args,
    FrameworkTool,
    Requester,
    Wording,
    called_by,
    caller,
    is_admitted,
    model,
    without,
)
from agentwatch.shim.adapters.seams import Framework

FRAMEWORK = Framework("Google ADK", "google.adk", tested="google-adk 2.17")
_FUNCTIONS = "google.adk.tools.function_tool"
_EXECUTORS = "google.adk.code_executors"
_STRUCTURED_OUTPUT = "google.adk.tools.set_model_response_tool"  # which only holds an answer


def patch(_package: Any) -> None:
    FRAMEWORK.wrap(
        _FUNCTIONS, "FunctionTool.run_async", _name_caller, takes=("args", "tool_context")
    )
    FRAMEWORK.wrap(_FUNCTIONS, "FunctionTool._get_compatible_func", _wrap_function)
    runner = FRAMEWORK.find(_FUNCTIONS, "FunctionTool._invoke_callable")
    FRAMEWORK.expect(runner, uses=("_get_compatible_func",))
    base = FRAMEWORK.find("google.adk.tools.base_tool", "BaseTool")
    but = (FRAMEWORK.find(_FUNCTIONS, "FunctionTool"),)
    FRAMEWORK.wrap_overrides(base, "run_async", _wrap_whole, but=but)
    executor = FRAMEWORK.find(f"{_EXECUTORS}.base_code_executor", "BaseCodeExecutor")
    FRAMEWORK.wrap_overrides(executor, "execute_code", _wrap_executor)


def _model(context: Any) -> Requester:
    if context is None:  # the program calls the tool itself
        return Requester(caller.get().role)
    role, session = context.agent_name, context.session
    return model(role, context.function_call_id, session=session.id, user=context.user_id)


def _error(text: str) -> Args:
    return {"error": text}


def _name_caller(run: Any) -> Any:
    async def named(self: Any, *, args: Args, tool_context: Any) -> Any:
        is_inside = is_admitted((self.name, id(tool_context)))
        with called_by(
            caller.get() if is_inside else _model(tool_context)._replace(tool=self.name)
        ):
            return await run(self, args=args, tool_context=tool_context)

    return named


def _wrap_function(get_function: Any) -> Any:
    def gated(self: Any) -> Any:
        function, who = get_function(self), caller.get()
        if who.tool != self.name:  # a subclass's own `run_async` has passed the gate
            return function
        hidden = without(self._context_param_name, "input_stream")
        tool = FrameworkTool(self.name, self.func, _error, who)
        return tool.around(function, visible=hidden, streams=True)

    return gated


def _wrap_whole(method: Any) -> Any:
    async def gated(self: Any, *, args: Args, tool_context: Any, **others: Any) -> Any:
        async def run(**admitted: Any) -> Any:
            return await method(self, args=admitted, tool_context=tool_context, **others)

        key = (self.name, id(tool_context))  # some tools hand their call on to another object
        if is_admitted(key) or method.__module__ == _STRUCTURED_OUTPUT:
            return await method(self, args=args, tool_context=tool_context, **others)
        code = getattr(self, "func", None) or method
        tool = FrameworkTool(self.name, code, _error, _model(tool_context), key)
        return await tool.around(run)(**args)

    return gated


def _wrap_executor(method: Any) -> Any:
    def gated(self: Any, invocation_context: Any, code_execution_input: Any) -> Any:
        context, given = invocation_context, code_execution_input
        if is_admitted(id(self)):
            return method(self, context, given)
        result = FRAMEWORK.find(f"{_EXECUTORS}.code_execution_utils", "CodeExecutionResult")
        role, session = (getattr(context, name, None) for name in ("agent", "session"))
        who = (
            model(role.name, session=session.id, user=session.user_id) if role and session else None
        )
        wording = Wording(
            lambda done: f"{done.stdout}{done.stderr}", lambda done: done.stderr, result
        )
        tool = FrameworkTool(
            "execute_code", method, lambda text: result(stderr=text), who, id(self), wording
        )
        return tool.call({"code": given.code}, lambda _args: method(self, context, given))

    return gated
