"""`tool_call`, `@tool` and `session`."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

from agentwatch.core.errors import Blocked
from agentwatch.core.party import Party
from agentwatch.shim import body, calls
from agentwatch.shim.context import Inside, OpenCall, named_party
from agentwatch.shim.streams import steps

F = TypeVar("F", bound=Callable[..., Any])


class session:
    """Names the session and the user of the calls in a `with` or `async with` block.

    Tasks, threads and work for thread pools that begin in the block take the names along.
    """

    def __init__(self, id: object = None, *, user: object = None) -> None:
        self._party = Party.of(id, user)
        self._before: Party | None = None

    def __enter__(self) -> None:
        if self._before is not None:
            raise RuntimeError("this session block is open already; make a new one for each `with`")
        self._before = named_party.get()
        named_party.set(self._party.over(self._before))

    async def __aenter__(self) -> None:
        self.__enter__()

    def __exit__(self, kind: object, _error: object, _traceback: object) -> None:
        before, self._before = self._before, None
        assert before is not None
        # The garbage collector closes a generator in a stranger's context.
        if kind is not GeneratorExit or named_party.get() == self._party.over(before):
            named_party.set(before)

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        self.__exit__(kind, error, traceback)


class tool_call:
    """One tool call, as a `with` or `async with` block.

    Entering raises `Blocked`, or gives the call: use its `args`, which the policy may have
    clamped. After the block, its `breaches` and `message` say what was refused.
    """

    def __init__(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        role: str | None = None,
        call_id: str | None = None,
    ) -> None:
        if not isinstance(tool, str) or not tool:
            raise TypeError(f"tool_call needs the tool's name, not {tool!r}")
        if not isinstance(args, Mapping | None):
            raise TypeError(f"the args of {tool} must be a mapping, not {type(args).__name__}")
        call_id = None if call_id is None else str(call_id)
        self._request: calls.Request | None = calls.Request(tool, dict(args or {}), role, call_id)

    def __enter__(self) -> OpenCall:
        return self._enter(self._take().begin())

    async def __aenter__(self) -> OpenCall:
        return self._enter(await self._take().begin_async())

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        call, shown = self._call, self._shown
        self._inside.__exit__()
        del self._call, self._inside
        call.block = None
        if error is not None:
            body.fail(call, error)
        else:
            calls.end(call, "returned", calls.NO_RESULT if shown.result is None else shown.result)
        shown.breaches, shown.message = call.breaches, call.message

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def _take(self) -> calls.Request:
        request, self._request = self._request, None
        if request is None:
            raise RuntimeError("a tool_call is one call; make a new one for each `with`")
        return request

    def _enter(self, call: OpenCall) -> OpenCall:
        if call.isolate == "process":
            calls.end(call, "blocked")
            raise Blocked(
                "its policy says `isolate: process`, and a `with` block cannot move to another "
                "process; make the tool a function with @agentwatch.tool",
                call.tool,
                call.id,
            )
        self._call, self._inside = call, Inside(call)
        self._inside.__enter__()
        # A background call has its grant while its object lives, and a program may keep this one.
        self._shown = copy.copy(call) if call.background else call
        call.block = self._inside
        return self._shown


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *, name: str | None = None, role: str | None = None, explain: bool = False
) -> Callable[[F], F]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    role: str | None = None,
    explain: bool = False,
) -> Any:
    """Make each call of a function or a generator, sync or async, a tool call.

    With `explain`, a result that is text also tells what the kernel refused during the call.
    """
    if function is None:
        return functools.partial(tool, name=name, role=role, explain=explain)
    if isinstance(function, classmethod | staticmethod):
        return type(function)(tool(name=name, role=role, explain=explain)(function.__func__))
    if not callable(function):
        raise TypeError(f"@agentwatch.tool takes a function; for a name write name={function!r}")

    import inspect

    from agentwatch.shim.signature import Arguments, Parameters

    tool_name = name or getattr(function, "__name__", None) or type(function).__name__
    parameters = Parameters(function)

    def request(arguments: Arguments) -> calls.Request:
        return calls.Request(
            tool_name, arguments.named, role, None, function, unnamed=arguments.has_unnamed
        )

    def begin(*args: Any, **kwargs: Any) -> tuple[OpenCall, Callable[[], Any]]:
        arguments = parameters.bind(args, kwargs)
        call = request(arguments).begin()
        return call, arguments.applied_to(function, call.args)

    async def begin_async(*args: Any, **kwargs: Any) -> tuple[OpenCall, Callable[[], Any]]:
        arguments = parameters.bind(args, kwargs)
        call = await request(arguments).begin_async()
        return call, arguments.applied_to(function, call.args)

    def explained(call: OpenCall, result: Any) -> Any:
        if explain and call.message and isinstance(result, str):
            return f"{result}\n\n{call.message}".lstrip("\n")
        return result

    def call_sync(*args: Any, **kwargs: Any) -> Any:
        call, work = begin(*args, **kwargs)
        return explained(call, body.run(call, work))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        call, work = await begin_async(*args, **kwargs)
        return explained(call, await body.run_async(call, work))

    wrapper: Callable[..., Any] = call_async if inspect.iscoroutinefunction(function) else call_sync
    if inspect.isgeneratorfunction(function):
        wrapper = steps.generator(begin)
    elif inspect.isasyncgenfunction(function):
        wrapper = steps.async_generator(begin_async)
    return functools.wraps(function)(wrapper)
