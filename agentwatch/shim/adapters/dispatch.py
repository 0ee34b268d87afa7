"""What all adapters do with a tool: gate it, run it, and put refusals in words for the model."""

import contextlib
import contextvars
import functools
import inspect
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from agentwatch.core.errors import Blocked, ToolError
from agentwatch.core.party import NOBODY, Party
from agentwatch.shim import body, calls
from agentwatch.shim.context import OpenCall
from agentwatch.shim.plain_json import result_bytes
from agentwatch.shim.signature import signature_of
from agentwatch.shim.streams import steps

Args = dict[str, Any]

_END = object()


class Requester(NamedTuple):
    """Frameworks know who asks for a tool well before, and far from, where they run it."""

    role: str | None = None
    call_id: str | None = None
    is_model: bool = False  # if not, it is the program, which gets exceptions instead of words
    party: Party = NOBODY  # the framework's own session and user
    tool: str | None = None  # the name that was asked for, where the body goes by another
    within: object = None  # the `key` of the tool whose body this is


_NOBODY = Requester()
caller = contextvars.ContextVar("agentwatch_caller", default=_NOBODY)


@contextlib.contextmanager
def called_by(who: Requester) -> Iterator[None]:
    before = caller.get()
    caller.set(who)
    try:
        yield
    finally:
        caller.set(before)


def model(
    role: object, call_id: object = None, *, session: object = None, user: object = None
) -> Requester:
    name = str(role).strip() if role else None
    return Requester(name, str(call_id) if call_id else None, True, Party.of(session, user))


def is_admitted(key: object) -> bool:
    """Whether this is the body of that tool's call, as when its method calls the parent class's."""
    return bool(caller.get().within == key)


class Refusal(Exception):
    """Carries a refusal's words out through a framework's own code."""


def raise_refusal(text: str) -> None:
    raise Refusal(text)


def without(*hidden: object) -> Callable[[Args], Args]:
    """For `visible`: leaves out the arguments of these names, which the framework injects."""
    return lambda args: {name: value for name, value in args.items() if name not in hidden}


class Wording(NamedTuple):
    """For tools that return an object of the framework's, of which the model reads only a text."""

    text: Callable[[Any], str]
    is_error: Callable[[Any], object]
    result: Callable[[str], Any]  # from the text, which is all that an isolated tool hands back


class _Worded(str):
    original: Any


@dataclass(frozen=True)
class FrameworkTool:
    name: str
    code: Any  # the function that its author wrote
    refusal: Callable[[str], Any]  # makes the framework's kind of failed result
    who: Requester | None = None  # by default, the `caller` when the call begins
    key: object = None  # for `is_admitted`
    wording: Wording | None = None

    def call(self, args: Args, run: Callable[[Args], Any]) -> Any:
        who, call = self.who or caller.get(), None
        try:
            call = self._request(who, args).begin()
            with called_by(self._inside(who)):
                result = body.run(call, functools.partial(self._work, call, run))
        except Exception as error:
            return self._failed(who, call, error)
        if isinstance(result, types.CoroutineType):
            return self._finish(who, call, result)
        return self._explained(who, call, result)

    async def call_async(self, args: Args, run: Callable[[Args], Awaitable[Any]]) -> Any:
        who = self.who or caller.get()
        try:
            call = await self._request(who, args).begin_async()
        except Blocked as error:
            return self._failed(who, None, error)
        work = body.run_async(call, functools.partial(self._work, call, run))
        return await self._finish(who, call, work)

    def stream(self, args: Args, run: Callable[[Args], Any]) -> Iterator[Any]:
        """The pieces of a generator. A refusal is the last piece."""
        who, call = self.who or caller.get(), None

        def begin() -> steps.Opened:
            nonlocal call
            call = self._request(who, args).begin()
            return call, functools.partial(run, call.args)

        try:
            with contextlib.closing(steps.generator(begin)()) as pieces:
                while True:
                    with called_by(self._inside(who)):
                        if (piece := next(pieces, _END)) is _END:
                            return
                    yield piece
        except Exception as error:
            yield self._failed(who, call, error)

    async def stream_async(self, args: Args, run: Callable[[Args], Any]) -> AsyncIterator[Any]:
        who, call = self.who or caller.get(), None

        async def begin() -> steps.Opened:
            nonlocal call
            call = await self._request(who, args).begin_async()
            return call, functools.partial(run, call.args)

        try:
            async with contextlib.aclosing(steps.async_generator(begin)()) as pieces:
                while True:
                    with called_by(self._inside(who)):
                        if (piece := await anext(pieces, _END)) is _END:
                            return
                    yield piece
        except Exception as error:
            yield self._failed(who, call, error)

    def around(
        self,
        function: Callable[..., Any],
        names: Sequence[str] = (),
        visible: Callable[[Args], Args] = dict,
        *,
        streams: bool = False,
    ) -> Callable[..., Any]:
        """`function`, gated. `names` stand in for positional parameters that the code lacks.

        With `streams`, the framework takes a generator's pieces, so its call lasts until the last.
        """

        def prepare(args: tuple[Any, ...], kwargs: Args) -> tuple[Args, Callable[[Args], Any]]:
            positions, defaults = _parameters(self.code)
            positions = [*positions, *names[len(positions) :]]
            positions += [f"arg{index}" for index in range(len(positions), len(args))]
            asked = visible({**defaults, **dict(zip(positions, args, strict=False)), **kwargs})

            def run(admitted: Args) -> Any:
                clamped = {k: v for k, v in admitted.items() if v is not asked.get(k)}
                values = [clamped.pop(k, v) for k, v in zip(positions, args, strict=False)]
                return function(*values, **{**kwargs, **clamped})

            return asked, run

        def gated(*args: Any, **kwargs: Any) -> Any:
            return self.call(*prepare(args, kwargs))

        async def gated_async(*args: Any, **kwargs: Any) -> Any:
            return await self.call_async(*prepare(args, kwargs))

        def streamed(*args: Any, **kwargs: Any) -> Any:
            yield from self.stream(*prepare(args, kwargs))

        async def streamed_async(*args: Any, **kwargs: Any) -> Any:
            source: Any = self.stream_async(*prepare(args, kwargs))
            async with contextlib.aclosing(source) as pieces:
                async for piece in pieces:
                    yield piece

        wrapper: Callable[..., Any] = gated_async if _is_async(function) else gated
        if streams and inspect.isgeneratorfunction(function):
            wrapper = streamed
        elif streams and inspect.isasyncgenfunction(function):
            wrapper = streamed_async
        return functools.wraps(function)(wrapper)

    def _request(self, who: Requester, args: Args) -> calls.Request:
        return calls.Request(self.name, args, who.role, who.call_id, self.code, framework=who.party)

    def _inside(self, who: Requester) -> Requester:
        return Requester(who.role, within=self.key)

    def _work(self, call: OpenCall, run: Callable[[Args], Any]) -> Any:
        result, wording = run(call.args), self.wording
        if wording is None:
            return result

        def worded(original: Any) -> _Worded:
            text = _Worded(wording.text(original))
            text.original = original
            if wording.is_error(original):
                call.outcome = "raised"
            return text

        async def worded_later() -> _Worded:
            return worded(await result)

        return worded_later() if isinstance(result, types.CoroutineType) else worded(result)

    async def _finish(self, who: Requester, call: OpenCall, work: Awaitable[Any]) -> Any:
        try:
            with called_by(self._inside(who)):
                result = await work
        except Exception as error:
            return self._failed(who, call, error)
        return self._explained(who, call, result)

    def _failed(self, who: Requester, call: OpenCall | None, error: Exception) -> Any:
        """The tool's own errors are left to the framework, which may retry them."""
        message = call.message if call else None
        if not who.is_model or not (message or isinstance(error, Blocked | ToolError)):
            raise error
        text = str(error) if isinstance(error, Blocked) else f"{type(error).__name__}: {error}"
        return self.refusal(text if not message or message in text else f"{text}\n\n{message}")

    def _explained(self, who: Requester, call: OpenCall, result: Any) -> Any:
        if who.is_model and call.message:
            if isinstance(result, str) and not self.wording:
                return f"{result}\n\n{call.message}".lstrip("\n")
            text = result_bytes(result).decode(errors="replace")
            return self.refusal(f"{text}\n\n{call.message}")
        if not self.wording:
            return result
        if isinstance(result, _Worded):
            return result.original
        has_failed = call.outcome == "raised" and who.is_model
        return (self.refusal if has_failed else self.wording.result)(str(result))


def _is_async(function: Any) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _parameters(code: Any) -> tuple[list[str], Args]:
    """The positional parameters of a tool, and the defaults that a policy could speak of."""
    try:
        parameters = signature_of(code).parameters.values()
    except TypeError:
        return [], {}
    return (
        [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)],
        {p.name: p.default for p in parameters if isinstance(p.default, str | int | float)},
    )
