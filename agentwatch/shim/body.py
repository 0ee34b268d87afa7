"""Run a tool's body as its policy says, and end the call."""

import types
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any, TypeVar

from agentwatch.core.errors import Blocked
from agentwatch.shim import calls, confine
from agentwatch.shim.context import Inside, OpenCall, run_as, this_thread
from agentwatch.shim.patches import loops

T = TypeVar("T")


def run(call: OpenCall, body: Callable[[], Any]) -> Any:
    try:
        if call.isolate == "process":
            from agentwatch.shim import forked

            result = forked.run(call, body)
        else:
            result = run_inside(call, body)
    except BaseException as error:
        fail(call, error)
        raise
    if isinstance(result, types.CoroutineType):  # the work is still to come
        pending = run_async(call, lambda: result)
        weakref.finalize(pending, _abandon, call, result)
        return pending
    calls.end(call, "returned", result)
    return result


def _abandon(call: OpenCall, work: Coroutine[Any, Any, Any]) -> None:
    """End a call whose work never began, as when its task is cancelled at once."""
    import inspect

    if inspect.getcoroutinestate(work) == inspect.CORO_CREATED:
        work.close()
        calls.end(call, "raised")


async def run_async(call: OpenCall, body: Callable[[], Awaitable[Any]]) -> Any:
    try:
        if call.isolate == "process":
            from agentwatch.shim import forked

            result = await forked.run_async(call, body)
        else:
            result = await await_inside(call, body)
    except BaseException as error:
        fail(call, error)
        raise
    calls.end(call, "returned", result)
    return result


def stays_on_this_thread(call: OpenCall) -> bool:
    if call.grant is None or call.isolate == "none":
        return True
    # An outer call's ruleset would refuse what only this one is granted.
    return call.isolate == "auto" and this_thread.confined is None


def run_inside(call: OpenCall, body: Callable[[], T]) -> T:
    if stays_on_this_thread(call):
        return run_as(call, body)
    confine.confine_threads(call)
    return confine.run_confined(call, body, aside=True)


async def await_inside(call: OpenCall, body: Callable[[], Awaitable[T]]) -> T:
    if stays_on_this_thread(call):
        with Inside(call):
            return await body()
    if not loops.can_move_steps():
        raise Blocked(
            "its body needs a thread of its own, which a trio task cannot have; make the tool a "
            "plain function, or give it `isolate: none`",
            call.tool,
            call.id,
        )
    if not call.lanes:
        call.lanes.append(confine.LaneThread(call))  # here a failure can still block the call
    confine.confine_threads(call)
    closing = False
    try:
        with Inside(call):
            await _next_step()
            return await body()
    except GeneratorExit:
        closing = True
        raise
    finally:
        if not closing:
            await _next_step()


@types.coroutine
def _next_step() -> Generator[None, None, None]:
    """Go round the loop once, which picks the thread for the next step by the context's call."""
    yield


def fail(call: OpenCall, error: BaseException) -> None:
    """End a call that raised, and add to its exception what was refused and why."""
    # A Blocked that names another call came out of this one's body, which therefore ran.
    unstarted = isinstance(error, Blocked) and (error.tool, error.call_id) == (call.tool, call.id)
    calls.end(call, "blocked" if unstarted else "raised", error=error)
    if call.message is None:
        return
    if isinstance(error, OSError) and error.strerror:
        error.strerror = f"{error.strerror} ({call.message})"
    elif type(error).__str__ is BaseException.__str__ and [*map(type, error.args)] == [str]:
        error.args = (f"{error.args[0]} ({call.message})",)
    else:
        vars(error).setdefault("__notes__", []).append(call.message)
