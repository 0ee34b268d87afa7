"""Keeps the store to an age and a size.

It runs `agentwatch prune`, as that verifies the whole store, which in a thread would slow calls.
"""

import contextlib
import logging
import os
import subprocess
import time
from typing import NamedTuple

from agentwatch.core.layout import Layout
from agentwatch.sandbox.caller import own_command

_log = logging.getLogger(__name__)

_AIM = 0.8  # of the size, so that the next prune is not due at once
_CHECKS_AN_AGE = 24
_SOONEST, _LATEST = 2.0, 3600.0  # seconds between prunes by age
_AFTER_FAILURE = 300.0  # seconds, unless the store grows by a quarter


class StoreLimits(NamedTuple):
    keep_for: float | None = None  # seconds
    max_size: int | None = None


class Pruner:
    def __init__(self, layout: Layout, limits: StoreLimits) -> None:
        self._layout, self.limits = layout, limits
        self._process: subprocess.Popen[str] | None = None
        self._age_due = self._size_due = 0.0
        self._too_large = limits.max_size or 0
        self._booted = _booted()
        self.error: str | None = None

    def tick(self) -> None:
        if self._process and self._process.poll() is not None:
            self._conclude(self._process)
        if not self._process and (options := self._due()):
            command = [*own_command(), "--state-dir", self._layout.root, "prune", *options]
            try:
                self._process = subprocess.Popen(
                    [*command, "--for-daemon"],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                    errors="replace",
                )
            except OSError as error:
                self.error = f"cannot start a prune: {error.strerror}"

    def _due(self) -> list[str]:
        (keep_for, max_size), now, options = self.limits, time.monotonic(), []
        if keep_for is not None and now >= self._age_due:
            self._age_due = now + min(max(keep_for / _CHECKS_AN_AGE, _SOONEST), _LATEST)
            # A clock that has jumped ahead must not make every record old.
            jumped = max(0.0, _booted() - self._booted)
            options += ["--older-than", f"{round(keep_for + jumped)}s"]
        if max_size is not None:
            most = max_size if now >= self._size_due else self._too_large
            if self._size() > most:
                options += ["--max-size", str(int(max_size * _AIM))]
        return options

    def _conclude(self, process: "subprocess.Popen[str]") -> None:
        self._process = None
        lines = [
            line.removeprefix("agentwatch: ") for line in process.communicate()[0].splitlines()
        ]
        error = (lines or ["it was killed"])[-1] if process.returncode else None
        if error and "bytes remain" in error and self._size() <= (self.limits.max_size or 0):
            error = None  # it has missed only the aim
        for line in lines:
            if line not in ("nothing to prune", self.error):
                _log.info("prune: %s", line)
        self.error = error
        if error:
            self._size_due = time.monotonic() + _AFTER_FAILURE
            self._too_large = max(self.limits.max_size or 0, self._size() * 5 // 4)

    def _size(self) -> int:
        with contextlib.suppress(OSError):
            return os.path.getsize(self._layout.store)
        return 0


def _booted() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
