"""What all adapters do with a tool: gate it, run it, and put refusals in words for the model."""

import contextlib
import contextvars
import functools
import inspect
import types
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from agentwatch.core.errors import Blocked, ToolError
from agentwatch.core.party import NOBODY, Party
from agentwatch.shim import body, calls
from agentwatch.shim.context import OpenCall
from agentwatch.shim.plain_json import result_bytes
from agentwatch.shim.signature import signature_of

Args = dict[str, Any]


class Requester(NamedTuple):
    """Frameworks know who asks for a tool well before, and far from, where they run it."""

    role: str | None = None
    call_id: str | None = None
    is_model: bool = False  # if not, it is the program, which gets exceptions instead of words
    party: Party = NOBODY  # the framework's own session and user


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


class Refusal(Exception):
    """Carries a refusal's words out through a framework's own code."""


def raise_refusal(text: str) -> None:
    raise Refusal(text)


@dataclass(frozen=True)
class FrameworkTool:
    name: str
    code: Any  # the function that its author wrote
    refusal: Callable[[str], Any]  # makes the framework's kind of failed result

    def call(self, args: Args, run: Callable[[Args], Any]) -> Any:
        who, call = caller.get(), None
        try:
            call = self._request(who, args).begin()
            with called_by(Requester(who.role)):
                result = body.run(call, functools.partial(run, call.args))
        except Exception as error:
            return self._failed(who, call, error)
        if isinstance(result, types.CoroutineType):
            return self._finish(who, call, result)
        return self._explained(who, call, result)

    async def call_async(self, args: Args, run: Callable[[Args], Awaitable[Any]]) -> Any:
        who = caller.get()
        try:
            call = await self._request(who, args).begin_async()
        except Blocked as error:
            return self._failed(who, None, error)
        work = body.run_async(call, functools.partial(run, call.args))
        return await self._finish(who, call, work)

    def around(
        self,
        function: Callable[..., Any],
        names: Sequence[str] = (),
        visible: Callable[[Args], Args] = dict,
    ) -> Callable[..., Any]:
        """`function`, gated. `names` stand in for positional parameters that the code lacks."""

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

        is_async = inspect.iscoroutinefunction(function)
        return functools.wraps(function)(gated_async if is_async else gated)

    def _request(self, who: Requester, args: Args) -> calls.Request:
        return calls.Request(self.name, args, who.role, who.call_id, self.code, framework=who.party)

    async def _finish(self, who: Requester, call: OpenCall, work: Awaitable[Any]) -> Any:
        try:
            with called_by(Requester(who.role)):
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
        if not who.is_model or not call.message:
            return result
        if isinstance(result, str):
            return f"{result}\n\n{call.message}".lstrip("\n")
        return self.refusal(f"{result_bytes(result).decode(errors='replace')}\n\n{call.message}")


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
