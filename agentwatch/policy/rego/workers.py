"""The processes that evaluate Rego files. One that hangs or crashes costs only its own call."""

import atexit
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from typing import Any

from agentwatch.core.layout import PACKAGE
from agentwatch.policy.mistakes import PolicyError

_MOST_IDLE = 8
_AT_ONCE = 4  # evaluations of one file
_PATIENCE = 30.0  # seconds, with a start or with a wait for one's turn
_LONGEST_REPLY = 1 << 20


class _Worker:
    def __init__(self, source: str) -> None:
        self.source = source
        self._process = subprocess.Popen(
            [sys.executable, "-IB", PACKAGE + "/cli/isolated.py", "--rego"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={},
            start_new_session=True,
        )

    def ask(self, request: Any) -> dict[str, Any] | None:
        """None if it has ended, as it does by itself when its time is up."""
        process, line = self._process, json.dumps(request, allow_nan=False).encode() + b"\n"
        assert process.stdin and process.stdout
        try:
            process.stdin.write(line)
            process.stdin.flush()
            return dict(json.loads(process.stdout.readline(_LONGEST_REPLY)))
        except (OSError, ValueError):
            return None

    def close(self, patience: float = 0) -> int:
        """Its exit status."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        with contextlib.suppress(OSError), self._process:
            self._process.kill()
        return self._process.wait()


_lock = threading.Lock()
_idle: list[_Worker] = []  # the longest idle first
_turns = [threading.Semaphore(_AT_ONCE) for _ in range(64)]


def check(source: str, name: str) -> None:
    """Raises PolicyError, with the place of the mistake in the file of that name."""
    try:
        _rest(_take(source) or _start(source, name))
    except (OSError, ValueError) as error:
        raise PolicyError(f"{name}: {error}") from None


def evaluate(source: str, name: str, call: dict[str, Any], seconds: float) -> dict[str, Any]:
    """As an OPA server would answer. Raises ValueError if there is no answer."""
    turn = _turns[hash(source) % len(_turns)]
    if not turn.acquire(timeout=_PATIENCE):
        raise ValueError(f"other calls kept its engine busy for {_PATIENCE:g} s")
    try:
        while True:
            rested = _take(source)
            worker = rested or _start(source, name)
            if (reply := worker.ask([seconds, call])) is not None:
                _rest(worker)
                return reply
            status = worker.close(1)
            if status == -signal.SIGALRM:
                raise ValueError(f"it timed out after {seconds:g} s")
            if status or not rested:  # or it had just left, as it was idle
                raise ValueError(_ending(status))
    except (OSError, PolicyError) as error:
        raise ValueError(str(error)) from None
    finally:
        turn.release()


def _start(source: str, name: str) -> _Worker:
    with tempfile.TemporaryDirectory(prefix="agentwatch-rego-") as scratch:
        worker = _Worker(source)
        reply = worker.ask([source, scratch])
    if reply == {}:
        return worker
    status = worker.close(1)
    if reply is None:
        raise ValueError(f"it could not be compiled: {_ending(status)}")
    line, column = reply["place"]
    raise PolicyError(f"{name}:{line}:{column}: not valid Rego: {reply['error']}")


def _ending(status: int) -> str:
    how = signal.strsignal(-status) if status < 0 else f"status {status}"
    return f"the process of its engine, regopy, ended with {how}"


def _take(source: str) -> _Worker | None:
    with _lock:
        if worker := next((each for each in reversed(_idle) if each.source == source), None):
            _idle.remove(worker)
        return worker


def _rest(worker: _Worker) -> None:
    with _lock:
        _idle.append(worker)
        oldest = _idle.pop(0) if len(_idle) > _MOST_IDLE else None
    if oldest:
        oldest.close()


@atexit.register
def _close_all() -> None:
    while _idle:
        _idle.pop().close()


os.register_at_fork(after_in_child=_idle.clear)
