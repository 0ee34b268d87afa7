"""`isolate: process`: a tool's body in a forked process, which the kernel seals to the call.

The answer comes back as JSON in a memory file. Nothing in it is trusted or unpickled.
"""

import builtins
import contextlib
import ctypes
import functools
import gc
import json
import os
import posix  # gevent replaces `os.fork` with one that works only on the main thread
import signal
import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn

from agentwatch.core.errors import Blocked, ToolError
from agentwatch.core.linux import syscalls
from agentwatch.shim import confine, environment
from agentwatch.shim.context import OpenCall
from agentwatch.shim.patches import loops
from agentwatch.shim.plain_json import plain

_MAX_ANSWER = 64 << 20
_MFD_CLOEXEC = 1


def run(call: OpenCall, body: Callable[[], Any]) -> Any:
    with _Process(call, body) as process:
        confine.wait_aside(process.wait)
        return process.result()


async def run_async(call: OpenCall, body: Callable[[], Any]) -> Any:
    with _Process(call, body) as process:
        await loops.in_thread(process.wait)
        return process.result()


class _Process:
    def __init__(self, call: OpenCall, body: Callable[[], Any]) -> None:
        self._call = call
        self._body = functools.partial(_to_its_end, body, loops.runner())
        self._pid = 0

    def __enter__(self) -> "_Process":
        _flush()  # or the child would write our buffered output a second time
        self._answer = _memory_file()
        try:
            # On a fresh thread, so that no outer call's ruleset or running loop is inherited.
            confine.run_confined(self._call, self._fork)
        except BaseException as error:
            self.__exit__()
            if not isinstance(error, OSError):
                raise
            reason = f"its process could not be started: {error}"
            raise Blocked(reason, self._call.tool, self._call.id) from None
        return self

    def __exit__(self, *_exception: object) -> None:
        os.close(self._answer)
        if self._pid:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(self._pid, signal.SIGKILL)
                posix.waitpid(self._pid, 0)

    def _fork(self) -> None:
        self._pid = posix.fork()
        if self._pid == 0:
            _be_the_tool(self._call, self._body, self._answer)

    def wait(self) -> None:
        try:
            self._status = os.waitstatus_to_exitcode(posix.waitpid(self._pid, 0)[1])
        except ChildProcessError:  # the program ignores SIGCHLD, or reaps all children itself
            self._status = 0
        self._pid = 0

    def result(self) -> Any:
        who = f"the process of call {self._call.id} of {self._call.tool}"
        size = os.fstat(self._answer).st_size
        if self._status < 0 or not size:
            self._call.outcome = "killed"
        if self._status < 0:
            raise ToolError(f"{who} was killed by signal {-self._status}")
        if self._status or not size:
            raise ToolError(f"{who} exited with status {self._status} and no result")
        if size > _MAX_ANSWER:
            raise ToolError(f"{who} gave a result of {size} bytes; the limit is {_MAX_ANSWER}")
        try:
            kind, value, outcome = json.loads(os.pread(self._answer, size, 0))
            if outcome == "raised":  # and a framework made a result of the exception
                self._call.outcome = "raised"
            if kind != "error":
                return _DECODERS[kind](value)
            error = _rebuild(*value)
        except (ValueError, TypeError, KeyError, RecursionError):
            raise ToolError(f"{who} gave a result that cannot be read") from None
        raise error


def _memory_file() -> int:
    """A Python that was built for an old C library, as conda's is, has no `os.memfd_create`."""
    fd: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"agentwatch-result", _MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "json": lambda value: value,
    "tuple": tuple,
    "bytes": bytes.fromhex,
}


def _rebuild(name: str, text: str, os_error: list[Any] | None) -> Exception:
    """Only built-in kinds of error, so that the tool does not choose what code runs here."""
    if os_error:
        return OSError(int(os_error[0]), str(os_error[1]), os_error[2])
    kind = getattr(builtins, name, None)
    if isinstance(kind, type) and issubclass(kind, Exception) and not name.startswith("Stop"):
        with contextlib.suppress(TypeError):
            return kind(str(text))
    return ToolError(f"{name}: {text}")


def _be_the_tool(call: OpenCall, body: Callable[[], Any], answer: int) -> NoReturn:
    """By now the hook in `for_os` has applied the ruleset and `drop_env`."""
    status = 126
    try:
        _leave_the_orchestrator(call, keep=answer)
        status = 1
        with open(answer, "w", encoding="ascii") as file:
            json.dump([*_answer_of(body), call.outcome], file)
        _flush()
        status = 0
    finally:
        os._exit(status)


def _leave_the_orchestrator(call: OpenCall, keep: int) -> None:
    gc.freeze()  # a collected file object would close whatever has its number next
    environment.erase([*environment.SECRET_NAMES, *call.drop_env])
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    empty, _ = os.pipe()
    os.dup2(empty, 0)
    os.closerange(3, keep)
    syscalls.syscall("close_range", keep + 1, 2**31 - 1, 0)  # conda's `os` would try each number


def _to_its_end(body: Callable[[], Any], run_loop: Callable[[Any], Any]) -> Any:
    result = body()
    return run_loop(result) if isinstance(result, types.CoroutineType) else result


def _answer_of(body: Callable[[], Any]) -> tuple[str, Any]:
    try:
        result = body()
        if isinstance(result, bytes | bytearray):
            return "bytes", result.hex()
        return "tuple" if isinstance(result, tuple) else "json", plain(result)
    except BaseException as error:
        os_error = None
        if isinstance(error, OSError) and error.errno:
            os_error = plain([error.errno, error.strerror, error.filename])
        return "error", [type(error).__name__, str(error), os_error]


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
