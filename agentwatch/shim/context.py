"""Which call the running code works for.

The context variable follows the flow of control, through tasks and callbacks. The thread's tag is
what the kernel sees. The rest of the shim exists to keep the second in step with the first.
"""

import contextlib
import contextvars
import os
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from agentwatch.core import tag as kernel_tag
from agentwatch.core.client import Breach, CallOutcome
from agentwatch.core.party import NOBODY, Party
from agentwatch.shim import natives
from agentwatch.shim.rulesets import CallRulesets

T = TypeVar("T")


class Lane(Protocol):
    """A thread that is confined to one call, and takes one job after another."""

    def run(self, function: Callable[[], T]) -> T: ...

    def close(self) -> None: ...


class OpenCall:
    """One call that the gate let through."""

    __slots__ = (
        "__weakref__",
        "agent_span",
        "args",
        "at_end",
        "background",
        "block",
        "breaches",
        "confines_threads",
        "decision",
        "drop_env",
        "ended",
        "grant",
        "id",
        "isolate",
        "labelling",
        "lanes",
        "message",
        "outcome",
        "pid",
        "reason",
        "result",
        "stores_result",
        "tag",
        "tool",
        "traceparent",
        "uid",
    )

    def __init__(self, tool: str, args: dict[str, Any], call_id: str | None) -> None:
        self.tool = tool
        self.args = args
        self.id = call_id
        self.uid: str | None = None  # None outside a run
        self.decision = "allow"
        self.reason: str | None = None
        self.result: object = None  # a `with` block may set it, to have it hashed
        self.breaches: list[Breach] = []
        self.message: str | None = None

        self.pid = os.getpid()
        self.ended = False
        # Set where the body's result or exception would misstate how the call ended.
        self.outcome: CallOutcome | None = None
        self.tag = kernel_tag.NO_CALL
        self.isolate = "none"
        self.drop_env: list[str] = []
        self.grant: CallRulesets | None = None  # None where there is nothing for Landlock to do
        self.confines_threads = False
        self.lanes: list[Lane] = []
        self.background = False
        self.at_end: list[Callable[[], None]] = []
        self.labelling = False
        self.agent_span: str | None = None  # the program's own, in which it began
        self.traceparent: str | None = None  # of its span
        self.stores_result = False
        self.block: Inside | None = None  # while the `with` block that began it is open

    def close(self) -> None:
        """Give up what this process keeps for the call. Work that is left may call this again."""
        self.ended = True
        with contextlib.suppress(IndexError):
            while self.lanes:
                self.lanes.pop().close()
        with contextlib.suppress(IndexError):
            while self.at_end:
                self.at_end.pop()()

    def __repr__(self) -> str:
        return f"<agentwatch call {self.id!r} of {self.tool!r}>"


class _ThreadState(natives.thread._local):  # type: ignore[misc]
    tagged: OpenCall | None = None
    confined: OpenCall | None = None  # whose ruleset binds this thread


current: contextvars.ContextVar[OpenCall | None] = contextvars.ContextVar(
    "agentwatch", default=None
)
# What the `agentwatch.session` blocks around the running code have named.
named_party: contextvars.ContextVar[Party] = contextvars.ContextVar(
    "agentwatch_session", default=NOBODY
)
this_thread = _ThreadState()
thread_preparers: list[Callable[[], None]] = []  # for what a patch has to do on each thread


def active() -> OpenCall | None:
    return current.get() or this_thread.tagged


def tag(call: OpenCall | None) -> None:
    if this_thread.tagged is not call:
        retag(call)


def retag(call: OpenCall | None) -> None:
    """For a new thread, whose tag in the kernel is its creator's."""
    prepare_thread()
    this_thread.tagged = call  # first, as a signal's handler would run right after the syscall
    kernel_tag.apply(call.tag if call else kernel_tag.NO_CALL)


def prepare_thread() -> None:
    for prepare in thread_preparers:
        prepare()


class Inside:
    """Work for a call (or for none) on this thread, for the length of a `with` block."""

    __slots__ = ("_call", "_outer", "_outer_tag")

    def __init__(self, call: OpenCall | None) -> None:
        self._call = call

    def __enter__(self) -> None:
        self._outer, self._outer_tag = current.get(), this_thread.tagged
        try:
            current.set(self._call)
            tag(self._call)
        except BaseException:  # from a signal's handler
            self.__exit__()
            raise

    def __exit__(self, *_exception: object) -> None:
        inner = current.get()
        if inner is self._call:
            current.set(self._outer)
            tag(self._outer_tag)
            return
        # Either the garbage collector is closing a coroutine, in a stranger's context, or a
        # generator has left a later block open. That block must not return to this call.
        while inner is not None and (block := inner.block) is not None:
            inner = block._outer
            if inner is self._call:
                block._outer, block._outer_tag = self._outer, self._outer_tag
                return


def run_as(call: OpenCall | None, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    with Inside(call):
        return function(*args, **kwargs)


def run_for(party: Party, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """For work that has left the `session` block in which it was handed over."""
    before = named_party.get()
    if before is party:
        return function(*args, **kwargs)
    named_party.set(party)
    try:
        return function(*args, **kwargs)
    finally:
        named_party.set(before)


def interrupt_as(call: OpenCall | None, function: Callable[..., T], /, *args: Any) -> T:
    """For a signal's handler, which may come in the middle of a change of tag."""
    with Inside(call):
        retag(call)
        return function(*args)
