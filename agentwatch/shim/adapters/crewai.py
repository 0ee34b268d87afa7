"""CrewAI. Its executors know the role and the call's id; its tool classes run the body."""

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Iterator
from typing import Any

from agentwatch.shim.adapters.dispatch import FrameworkTool, Requester, called_by, caller, model
from agentwatch.shim.adapters.seams import Framework, ObjectOverlay, UnknownInternals

FRAMEWORK = Framework("CrewAI", "crewai", tested="1.15")
_BASE = "crewai.tools.base_tool"
_STRUCTURED = "crewai.tools.structured_tool"
_UTILITIES = "crewai.utilities.agent_utils"
_CONVERSATIONS, _TURN = "crewai.flow.conversational_mixin", "_conversation_turn_scope"

# The tool whose own `run` has passed the gate, so that its call of `super().run` need not.
_admitted: contextvars.ContextVar[object] = contextvars.ContextVar("admitted", default=None)
_conversation: contextvars.ContextVar[str | None] = contextvars.ContextVar("session", default=None)


def patch(_crewai: Any) -> None:
    FRAMEWORK.find("crewai.tools.tool_failure", "ToolFailure")
    FRAMEWORK.find("crewai.utilities.string_utils", "sanitize_tool_name")
    _patch_executors()
    for module, path, body in (
        (_BASE, "BaseTool.run", "_run"),
        (_BASE, "BaseTool.arun", "_arun"),
        (_BASE, "Tool.run", "func"),
        (_BASE, "Tool.arun", "_arun"),
        (_STRUCTURED, "CrewStructuredTool.invoke", "func"),
        (_STRUCTURED, "CrewStructuredTool.ainvoke", "func"),
    ):
        FRAMEWORK.wrap(module, path, functools.partial(_gate_body, body), uses=(body,))
    # A tool may define `run` itself, in place of `_run`. Then all of `run` is its body.
    base, made_of_function = FRAMEWORK.find(_BASE, "BaseTool"), FRAMEWORK.find(_BASE, "Tool")
    for name in ("run", "arun"):
        FRAMEWORK.wrap_overrides(base, name, _gate_override, but=(made_of_function,))
    # The cache is shared between roles, and a hit would hand out a result without the gate.
    FRAMEWORK.wrap("crewai.agents.cache.cache_handler", "CacheHandler.read", _always_miss)
    with contextlib.suppress(UnknownInternals):  # then it has no conversations
        mixin = FRAMEWORK.find(_CONVERSATIONS, "_ConversationalMixin")
        FRAMEWORK.wrap(_CONVERSATIONS, f"_ConversationalMixin.{_TURN}", _note_session)
        FRAMEWORK.wrap_overrides(mixin, _TURN, _note_session)


def _note_session(turn: Any) -> Any:
    """Not any flow's id: each agent of a crew runs as a flow of its own."""

    @contextlib.contextmanager
    def noting(self: Any, session_id: str) -> Iterator[None]:
        before = _conversation.get()
        _conversation.set(session_id)
        try:
            with turn(self, session_id):
                yield
        finally:
            _conversation.set(before)

    return noting


def _patch_executors() -> None:
    call_info = FRAMEWORK.find(_UTILITIES, "extract_tool_call_info")

    def native(given: dict[str, Any]) -> Requester:
        agent = given["self"].agent if "self" in given else given["agent"]
        return _model(agent, (call_info(given["tool_call"]) or [None])[0])

    def react(given: dict[str, Any]) -> Requester:
        return _model(given["self"].agent)

    def inside_llm(given: dict[str, Any]) -> Requester:
        return _model(given.get("from_agent"))

    for module, path, who, takes in (
        (
            "crewai.agents.agent_executor",
            "AgentExecutor._execute_single_native_tool_call",
            native,
            ("tool_call",),
        ),
        (_UTILITIES, "execute_single_native_tool_call", native, ("tool_call", "agent")),
        ("crewai.tools.tool_usage", "ToolUsage.use", react, ()),
        ("crewai.tools.tool_usage", "ToolUsage.ause", react, ()),
        ("crewai.llms.base_llm", "BaseLLM._handle_tool_execution", inside_llm, ("from_agent",)),
    ):
        FRAMEWORK.wrap(module, path, functools.partial(_name_caller, who), takes=takes)


def _model(agent: Any, call_id: object = None) -> Requester:
    return model(getattr(agent, "role", None), call_id, session=_conversation.get())


def _name_caller(who: Any, function: Any) -> Any:
    bind = inspect.signature(function).bind

    def execute(*args: Any, **kwargs: Any) -> Any:
        with called_by(who(bind(*args, **kwargs).arguments)):
            return function(*args, **kwargs)

    async def execute_async(*args: Any, **kwargs: Any) -> Any:
        with called_by(who(bind(*args, **kwargs).arguments)):
            return await function(*args, **kwargs)

    return execute_async if inspect.iscoroutinefunction(function) else execute


def _gated(tool: Any, function: Any, code: Any) -> Any:
    from crewai.tools.tool_failure import ToolFailure  # type: ignore[import-not-found]
    from crewai.utilities.string_utils import sanitize_tool_name  # type: ignore[import-not-found]

    # A result rather than an exception, which ReAct would answer with six more tries.
    described = FrameworkTool(
        sanitize_tool_name(tool.name), code, lambda text: ToolFailure(message=text)
    )
    return described.around(function, list(getattr(tool.args_schema, "model_fields", ())))


def _gate_body(attribute: str, method: Any) -> Any:
    def overlaid(tool: Any) -> Any:
        if _admitted.get() is tool and not caller.get().is_model:
            return tool
        body = getattr(tool, attribute)
        author = getattr(tool, "_original_tool", None) or tool
        code = getattr(author, "func", None) or body
        return ObjectOverlay(tool, **{attribute: _gated(tool, body, code)})

    def run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return method(overlaid(self), *args, **kwargs)

    async def run_async(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await method(overlaid(self), *args, **kwargs)

    return run_async if inspect.iscoroutinefunction(method) else run


def _gate_override(method: Any) -> Any:
    def gated(tool: Any) -> Any:
        bound = method.__get__(tool)
        if _admitted.get() is tool and not caller.get().is_model:
            return bound
        return _gated(tool, bound, bound)

    def run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        function, token = gated(self), _admitted.set(self)
        try:
            return function(*args, **kwargs)
        finally:
            _admitted.reset(token)

    async def run_async(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        function, token = gated(self), _admitted.set(self)
        try:
            return await function(*args, **kwargs)
        finally:
            _admitted.reset(token)

    return run_async if inspect.iscoroutinefunction(method) else run


def _always_miss(_read: Any) -> Any:
    return lambda *_args, **_kwargs: None
