"""The OpenAI Agents SDK: function tools, and the shell, patch, custom and computer tools."""

import contextlib
import contextvars
import functools
import inspect
import json
from collections.abc import Callable
from typing import Any

from agentwatch.shim.adapters.dispatch import (
    Args,
    FrameworkTool,
    Refusal,
    Requester,
    called_by,
    model,
    raise_refusal,
)
from agentwatch.shim.adapters.seams import Framework, ObjectOverlay, holds
from agentwatch.shim.context import active
from agentwatch.shim.plain_json import plain

FRAMEWORK = Framework("the OpenAI Agents SDK", "agents", tested="openai-agents 0.20 to 0.28")
_ACTIONS = "agents.run_internal.tool_actions"

# What the program gave to `Runner.run`.
_run_options: contextvars.ContextVar[Args | None] = contextvars.ContextVar("options", default=None)


def patch(agents: Any) -> None:
    if not hasattr(agents, "set_default_openai_key") or not holds(agents, "tool"):
        return
    FRAMEWORK.find("agents.tool", "_FunctionToolInvocationResult.is_sdk_generated_error")
    FRAMEWORK.find("agents.tool", "FunctionTool.qualified_name")
    FRAMEWORK.wrap(
        "agents.tool",
        "_invoke_function_tool_with_metadata",
        _wrap_function_tool,
        takes=("function_tool", "context", "arguments"),
    )
    for action, overlay in (
        ("ShellAction", _shell),
        ("LocalShellAction", _local_shell),
        ("CustomToolAction", _custom),
        ("ApplyPatchAction", _patch_editor),
    ):
        wrapper = functools.partial(_wrap_action, overlay)
        FRAMEWORK.wrap(_ACTIONS, f"{action}.execute", wrapper, takes=("agent", "call"))
    FRAMEWORK.wrap(
        _ACTIONS, "ComputerAction.execute", _name_computer_user, takes=("agent", "action")
    )
    FRAMEWORK.wrap(_ACTIONS, "ComputerAction._execute_action_and_capture", _wrap_computer)
    for name in ("run", "run_streamed"):
        FRAMEWORK.wrap("agents.run", f"AgentRunner.{name}", _note_options)


def _note_options(start: Any) -> Any:
    def run(*args: Any, **options: Any) -> Any:
        before = _run_options.set(options)
        try:
            return start(*args, **options)
        finally:
            _run_options.reset(before)

    async def run_async(*args: Any, **options: Any) -> Any:
        before = _run_options.set(options)
        try:
            return await start(*args, **options)
        finally:
            _run_options.reset(before)

    return run_async if inspect.iscoroutinefunction(start) else run


def _model(agent: Any, call_id: object) -> Requester:
    options, session = _run_options.get() or {}, None
    with contextlib.suppress(Exception):  # one that OpenAI keeps has no id until it is used
        session = options["session"].session_id
    trace = FRAMEWORK.find("agents", "get_current_trace")()
    groups = (_field(each, "group_id") for each in (options.get("run_config"), trace))
    session = session or options.get("conversation_id") or next(filter(None, groups), None)
    return model(getattr(agent, "name", None), call_id, session=session)


def _wrap_function_tool(invoke: Any) -> Any:
    outcome = FRAMEWORK.find("agents.tool", "_FunctionToolInvocationResult")

    async def gated(*, function_tool: Any, context: Any, arguments: str, **others: Any) -> Any:
        name = function_tool.qualified_name  # `payroll.lookup`, for a tool in a namespace
        try:
            asked = _arguments(function_tool, arguments)
        except (ValueError, TypeError, RecursionError):
            text = f"agentwatch blocked a call of {name}: "
            return outcome(text + "its arguments are not a JSON object", True)
        is_error = False

        async def run(admitted: Args) -> Any:
            nonlocal is_error
            text = arguments
            if admitted is not asked:
                text = context.tool_arguments = json.dumps(admitted)
                if hasattr(context, "_function_tool_arguments"):  # parsed ahead, for an approval
                    context._function_tool_arguments = None
            ran = await invoke(
                function_tool=function_tool, context=context, arguments=text, **others
            )
            is_error = ran.is_sdk_generated_error
            if is_error and (call := active()):  # the SDK has put the tool's exception in words
                call.outcome = "raised"
            return ran.output

        code = getattr(function_tool, "__wrapped__", None) or function_tool.on_invoke_tool
        tool = FrameworkTool(name, code, raise_refusal)
        try:
            with called_by(_model(context.agent, context.tool_call_id)):
                return outcome(await tool.call_async(asked, run), is_error)
        except Refusal as refusal:
            return outcome(str(refusal), True)

    return gated


def _arguments(function_tool: Any, text: str) -> Args:
    properties = function_tool.params_json_schema.get("properties", {})
    defaults = {
        name: schema["default"]
        for name, schema in properties.items()
        if isinstance(schema, dict) and "default" in schema
    }
    return {**defaults, **json.loads(text or "{}")}


def _wrap_action(overlay: Callable[[Any], Any], execute: Any) -> Any:
    async def gated(*, agent: Any, call: Any, **others: Any) -> Any:
        with called_by(_model(agent, _field(call.tool_call, "call_id"))):
            return await execute(agent=agent, call=overlay(call), **others)

    return gated


def _field(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, dict) else getattr(item, name, None)


async def _gate_fields(
    tool: FrameworkTool, holder: Any, fields: tuple[str, ...], request: Any
) -> Any:
    """Call the tool's code with `request`, of which these fields of `holder` are the arguments."""
    asked = {field: value for field in fields if (value := getattr(holder, field, None))}

    async def run(admitted: Args) -> Any:
        for field, value in admitted.items():
            setattr(holder, field, value)
        return await _settled(tool.code(request))

    return await tool.call_async(asked, run)


async def _settled(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


def _shell(call: Any) -> Any:
    shell = call.shell_tool
    if shell.executor is None:  # hosted: nothing runs here
        return call

    def executor(request: Any) -> Any:
        tool = FrameworkTool(shell.name, shell.executor, raise_refusal)
        fields = ("commands", "timeout_ms", "max_output_length")
        return _gate_fields(tool, request.data.action, fields, request)

    return ObjectOverlay(call, shell_tool=ObjectOverlay(shell, executor=executor))


def _local_shell(call: Any) -> Any:
    shell = call.local_shell_tool

    def executor(request: Any) -> Any:
        tool = FrameworkTool(shell.name, shell.executor, str)  # here an exception would end the run
        fields = ("command", "env", "timeout_ms", "user", "working_directory")
        return _gate_fields(tool, request.data.action, fields, request)

    return ObjectOverlay(call, local_shell_tool=ObjectOverlay(shell, executor=executor))


def _custom(call: Any) -> Any:
    custom = call.custom_tool

    def on_invoke_tool(context: Any, text: str) -> Any:
        return FrameworkTool(custom.name, custom.on_invoke_tool, raise_refusal).call_async(
            {"input": text}, lambda args: _settled(custom.on_invoke_tool(context, args["input"]))
        )

    return ObjectOverlay(call, custom_tool=ObjectOverlay(custom, on_invoke_tool=on_invoke_tool))


def _patch_editor(call: Any) -> Any:
    """Each operation of a patch is a call of its own, so that `{path}` can be granted."""
    patcher = call.apply_patch_tool

    def apply(operation: Any) -> Any:
        tool = FrameworkTool(patcher.name, getattr(patcher.editor, operation.type), raise_refusal)
        return _gate_fields(tool, operation, ("type", "path", "diff", "move_to"), operation)

    editor = ObjectOverlay(patcher.editor, create_file=apply, update_file=apply, delete_file=apply)
    return ObjectOverlay(call, apply_patch_tool=ObjectOverlay(patcher, editor=editor))


def _name_computer_user(execute: Any) -> Any:
    async def named(*, agent: Any, action: Any, **others: Any) -> Any:
        # Its result must be a screenshot, so a refusal cannot be put to the model in words.
        who = _model(agent, _field(action.tool_call, "call_id"))
        with called_by(who._replace(is_model=False)):
            return await execute(agent=agent, action=action, **others)

    return named


def _wrap_computer(act: Any) -> Any:
    async def gated(computer: Any, tool_call: Any, *args: Any, **kwargs: Any) -> Any:
        actions = getattr(tool_call, "actions", None) or [tool_call.action]
        return await FrameworkTool("computer", None, raise_refusal).call_async(
            {"actions": plain(actions)}, lambda _args: act(computer, tool_call, *args, **kwargs)
        )

    return gated
