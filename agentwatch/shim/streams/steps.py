"""Run a generator's body inside its call, and its consumer outside."""

import contextvars
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import partial
from typing import Any

from agentwatch.core.errors import Blocked
from agentwatch.shim import body, confine
from agentwatch.shim.context import OpenCall, current, run_as, tag
from agentwatch.shim.streams.pieces import Pieces

Opened = tuple[OpenCall, Callable[[], Any]]  # a call, and what makes its generator


class _Place:
    """The call that a generator was in when it yielded: its own, or that of a block within it."""

    def __init__(self, call: OpenCall) -> None:
        if call.isolate == "process":
            raise Blocked(
                "its policy says `isolate: process`, and a generator cannot yield from another "
                "process; make the tool return a list",
                call.tool,
                call.id,
            )
        self._call = call
        self._inner: OpenCall | None = call

    def __enter__(self) -> None:
        current.set(self._inner)
        tag(self._inner)

    def __exit__(self, kind: object, *_exception: object) -> None:
        if kind is not GeneratorExit:  # or the garbage collector is here, in a stranger's context
            self._inner = current.get()
            current.set(self._call)
            tag(self._call)


def generator(begin: Callable[..., Opened]) -> Callable[..., Generator[Any, Any, Any]]:
    def stream(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        call, make = begin(*args, **kwargs)
        with Pieces(call) as pieces:
            step = _stepper(call)
            source = step(make)
            resume = partial(source.send, None)
            while True:
                try:
                    piece = step(resume)
                except StopIteration as stop:
                    return stop.value
                pieces.add(piece)
                try:
                    resume = partial(source.send, (yield piece))
                except GeneratorExit:
                    step(source.close)
                    raise
                except BaseException as error:
                    resume = partial(source.throw, error)

    return stream


def _stepper(call: OpenCall) -> Callable[[Callable[[], Any]], Any]:
    place = _Place(call)

    def resumed(function: Callable[[], Any]) -> Any:
        with place:
            return function()

    if body.stays_on_this_thread(call):
        return partial(run_as, call, resumed)
    confine.confine_threads(call)
    context = contextvars.copy_context()

    def on_its_own_thread(function: Callable[[], Any]) -> Any:
        if sys.is_finalizing():  # then no other thread runs any more
            return None
        return confine.run_in_lane(call, partial(context.run, run_as, call, resumed, function))

    return on_its_own_thread


def async_generator(
    begin: Callable[..., Awaitable[Opened]],
) -> Callable[..., AsyncGenerator[Any, Any]]:
    async def stream(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call, make = await begin(*args, **kwargs)
        with Pieces(call) as pieces:
            place, source = _Place(call), make()

            async def resumed(function: Callable[[], Awaitable[Any]]) -> Any:
                with place:
                    return await function()

            resume = partial(_first_step, source)
            while True:
                try:
                    piece = await body.await_inside(call, partial(resumed, resume))
                except StopAsyncIteration:
                    return
                pieces.add(piece)
                try:
                    resume = partial(source.asend, (yield piece))
                except GeneratorExit:
                    await body.await_inside(call, partial(resumed, source.aclose))
                    raise
                except BaseException as error:
                    resume = partial(source.athrow, error)

    return stream


def _first_step(source: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """The loop must not learn of this generator, or it would close it outside the call."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return source.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
