"""smolagents: tools, managed agents, and each step of a `CodeAgent`."""

import weakref
from collections.abc import Iterator
from typing import Any

from agentwatch.shim.adapters.dispatch import (
    Args,
    FrameworkTool,
    Refusal,
    Requester,
    called_by,
    caller,
    is_admitted,
    model,
    raise_refusal,
)
from agentwatch.shim.adapters.seams import Framework, ObjectOverlay
from agentwatch.shim.context import OpenCall, active

FRAMEWORK = Framework("smolagents", "smolagents", tested="smolagents 1.26")
_AGENTS = "smolagents.agents"
_CODE_OUTPUT = "local_python_executor.CodeOutput"

# What models have asked for and no thread has taken yet, with the agent and the number of calls.
_asked: dict[int, tuple[Any, Any, int]] = {}
# A step's code runs on a thread that has its call, but no context variables.
_step_roles: weakref.WeakKeyDictionary[OpenCall, str | None] = weakref.WeakKeyDictionary()


def patch(package: Any) -> None:
    for path in ("FinalAnswerTool.forward", "AgentToolExecutionError", _CODE_OUTPUT):
        FRAMEWORK.find("smolagents", path)
    FRAMEWORK.wrap("smolagents.tools", "Tool.__call__", _wrap_tool, uses=("forward",))
    FRAMEWORK.wrap_overrides(package.Tool, "__call__", _wrap_whole)
    FRAMEWORK.wrap(_AGENTS, "MultiStepAgent.__call__", _wrap_whole)
    FRAMEWORK.wrap(
        _AGENTS, "ToolCallingAgent.process_tool_calls", _note_ids, takes=("chat_message",)
    )
    FRAMEWORK.wrap(
        _AGENTS, "ToolCallingAgent.execute_tool_call", _name_caller, takes=("arguments",)
    )
    FRAMEWORK.wrap(_AGENTS, "CodeAgent._step_stream", _wrap_step, uses=("python_executor",))


def _gated(tool: Any, function: Any) -> Any:
    if is_admitted(id(tool)):
        return function
    who, call = caller.get(), active()
    if call is not None and call in _step_roles and not who.is_model:
        who = Requester(_step_roles[call])
    # `@tool` gives its function a wrapper whose signature claims a `self`.
    code = function.__wrapped__ if hasattr(function, "__source__") else function
    described = FrameworkTool(tool.name or type(tool).__name__, code, raise_refusal, who, id(tool))
    return described.around(function, list(getattr(tool, "inputs", ())))


def _wrap_tool(call: Any) -> Any:
    ends_the_run = FRAMEWORK.find("smolagents", "FinalAnswerTool.forward")

    def gated(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if getattr(self.forward, "__func__", None) is ends_the_run:
            return call(self, *args, **kwargs)
        return call(ObjectOverlay(self, forward=_gated(self, self.forward)), *args, **kwargs)

    return gated


def _wrap_whole(call: Any) -> Any:
    def gated(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        flags = {k: kwargs.pop(k) for k in ("sanitize_inputs_outputs",) if k in kwargs}

        def run(*args: Any, **kwargs: Any) -> Any:
            return call(self, *args, **kwargs, **flags)

        return _gated(self, run)(*args, **kwargs)

    return gated


def _note_ids(process: Any) -> Any:
    def noting(self: Any, chat_message: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        calls = chat_message.tool_calls or ()
        _asked.update({id(call): (self, call, len(calls)) for call in calls})
        try:
            yield from process(self, chat_message, *args, **kwargs)
        finally:
            for call in calls:
                _asked.pop(id(call), None)

    return noting


def _take_id(agent: Any, name: str, arguments: Any) -> tuple[str | None, int]:
    """The call's id, and how many calls its step has."""
    for key, (asker, call, count) in _asked.copy().items():
        given = call.function.arguments
        is_same = given is arguments or not (given or arguments)
        if asker is agent and call.function.name == name and is_same and _asked.pop(key, None):
            return call.id, count
    return None, 1


def _name_caller(execute: Any) -> Any:
    def named(self: Any, tool_name: str, arguments: Any) -> Any:
        call_id, count = _take_id(self, tool_name, arguments)
        try:
            with called_by(model(self.name, call_id)):
                return execute(self, tool_name, arguments)
        except FRAMEWORK.find("smolagents", "AgentToolExecutionError") as error:
            if count == 1 or not isinstance(error.__cause__, Refusal):
                raise
            return f"Error: {error.__cause__}"  # an exception would lose the others' results

    return named


def _wrap_step(step: Any) -> Any:
    def gated_step(self: Any, memory_step: Any, *args: Any, **kwargs: Any) -> Any:
        executor = self.python_executor

        def run(args: Args) -> Any:
            if call := active():
                _step_roles[call] = caller.get().role
            if hasattr(executor, "state"):  # where what it printed is looked for, if it fails
                vars(execute)["state"] = executor.state
            return executor(args["code"])

        def execute(code: str) -> Any:
            [asked] = memory_step.tool_calls
            tool = FrameworkTool(asked.name, executor, raise_refusal, model(self.name, asked.id))
            output = tool.call({"code": code}, run)
            if isinstance(output, dict):  # from a process of its own
                return FRAMEWORK.find("smolagents", _CODE_OUTPUT)(**output)
            return output

        return step(ObjectOverlay(self, python_executor=execute), memory_step, *args, **kwargs)

    return gated_step
