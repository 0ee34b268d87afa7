"""Threads that Landlock binds to one call.

A ruleset cannot be taken off a thread, and passes to every thread that it starts. So a confined
thread is never used for another call, and one that needs a free thread asks the starter for it.
"""

import _thread
import contextvars
import ctypes
import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from agentwatch.core.errors import Blocked
from agentwatch.shim import natives
from agentwatch.shim.context import OpenCall, active, current, retag, this_thread

T = TypeVar("T")

# How long an interrupted body has to unwind. One that sits in a syscall is left behind.
_INTERRUPT_GRACE = 1.0
_UNSET = object()

plain_start = threading.Thread.start
plain_start_new_thread = _thread.start_new_thread


class Job(Generic[T]):
    """A function that one thread runs while another waits for it."""

    __slots__ = ("_done", "_error", "_function", "_result", "_runner")
    _result: T

    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function
        self._error: BaseException | None = None
        self._runner = 0
        self._done = natives.thread.allocate_lock()
        self._done.acquire()

    def run(self) -> None:
        try:
            try:
                if self._error is None:
                    self._runner = natives.thread.get_ident()
                    self._result = self._function()
            finally:
                self._runner = 0
        except BaseException as error:
            self._error = error
        self._done.release()

    def wait(self, start: Callable[[], object], *, aside: bool = False) -> T:
        """`start` hands the job to its thread, which may be running it before `start` returns.

        With `aside`, this thread's other greenlets go on meanwhile.
        """
        try:
            start()
            natives.acquire_aside(self._done) if aside else self._done.acquire()
        except BaseException as interrupt:  # from a signal handler, which only we can be given
            self._error = interrupt
            if runner := self._runner:
                raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
                raise_in(ctypes.c_ulong(runner), ctypes.py_object(type(interrupt)))
            self._done.acquire(timeout=_INTERRUPT_GRACE)
            raise
        if self._error is not None:
            try:
                raise self._error
            finally:
                self._error = None  # the traceback leads back here
        return self._result


_starter_jobs: "natives.SimpleQueue[Job[Any]] | None" = None
_starter_pid = 0  # after a fork, a library's hook may start a thread before ours has run


def unconfined(function: Callable[[], T]) -> T:
    """Run something brief where no call's ruleset applies."""
    if (
        this_thread.confined is not None
        and _starter_jobs is not None
        and _starter_pid == os.getpid()
    ):
        job = Job(function)
        return job.wait(partial(_starter_jobs.put, job))
    return function()


def confine_threads(call: OpenCall) -> None:
    """From now on the call's code runs on confined threads, which will need the starter."""
    global _starter_jobs, _starter_pid
    if _starter_jobs is None:
        _starter_jobs, _starter_pid = natives.SimpleQueue(), os.getpid()
        natives.thread.start_new_thread(_serve_as_starter, (_starter_jobs,))
    call.confines_threads = True


def _serve_as_starter(jobs: "natives.SimpleQueue[Job[Any]]") -> None:
    retag(None)
    while True:
        jobs.get().run()


def forget_starter() -> None:
    """After a fork, which keeps one thread. What binds it binds the whole process."""
    global _starter_jobs
    _starter_jobs = None
    this_thread.confined = None


def adopt_thread(call: OpenCall) -> None:
    """Give this thread, which is new and free, to a call for good."""
    if call.grant is not None:
        try:
            call.grant.restrict()
        except Exception as error:
            raise Blocked(f"it could not be confined: {error}", call.tool, call.id) from error
        this_thread.confined = call
    retag(call)


class _Unawaited(threading.Event):
    def wait(self, timeout: float | None = None) -> bool:
        return True


class _CallThread(threading.Thread):
    """Does not hold up the interpreter's exit, since its caller does that."""

    start = plain_start

    def __init__(self, purpose: str, target: Callable[[], object]) -> None:
        super().__init__(name=f"agentwatch-{purpose}", daemon=True)
        self._work = target
        self._started = _Unawaited()  # the caller waits for the work; waking it before costs dear
        self._caller_is_daemon = threading.current_thread().daemon

    def run(self) -> None:
        self._daemonic = self._caller_is_daemon  # what threads that the tool starts inherit
        self._work()


def start_free(purpose: str, target: Callable[[], object]) -> None:
    """Start a real thread, which no call's ruleset binds."""
    if natives.are_replaced():
        unconfined(lambda: natives.thread.start_new_thread(target, ()))
    else:
        unconfined(_CallThread(purpose, target).start)


def wait_aside(wait: Callable[[], T]) -> T:
    """For a long wait in a syscall, which would hold up all the greenlets of this thread."""
    if not natives.has_hub():
        return wait()
    job, call = Job(wait), active()

    def work() -> None:
        retag(call)
        job.run()

    return job.wait(partial(start_free, "wait", work), aside=True)


def run_confined(call: OpenCall, function: Callable[[], T], *, aside: bool = False) -> T:
    """Call a function on a fresh thread, with as little difference to be seen as possible."""

    def body() -> T:
        adopt_thread(call)
        current.set(call)
        return function()

    context = contextvars.copy_context()
    job = Job(lambda: context.run(body))
    try:
        return job.wait(partial(start_free, call.tool, job.run), aside=aside)
    finally:
        for variable, value in context.items():
            if variable is not current and variable.get(_UNSET) is not value:
                variable.set(value)


class LaneThread:
    """A `Lane`. It lasts until its call ends."""

    def __init__(self, call: OpenCall) -> None:
        self._jobs: natives.SimpleQueue[Job[Any] | None] = natives.SimpleQueue()
        start_free(call.tool, self._serve)
        try:
            self.run(lambda: adopt_thread(call))
        except BaseException:
            self.close()
            raise

    def run(self, function: Callable[[], T]) -> T:
        job = Job(function)
        return job.wait(partial(self._jobs.put, job))

    def close(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job.run()


def run_in_lane(call: OpenCall, function: Callable[[], T]) -> T:
    try:
        lane = call.lanes.pop()
    except IndexError:
        lane = LaneThread(call)
    try:
        return lane.run(function)
    finally:
        call.lanes.append(lane)
        if call.ended:
            call.close()
