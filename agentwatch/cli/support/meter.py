"""Progress on stderr, for jobs that turn out to be long."""

import sys
import time

_QUIET_SECONDS = 1.0


class Meter:
    """One line that is redrawn on a terminal; elsewhere a line every few seconds."""

    def __init__(self, enabled: bool = True) -> None:
        self._terminal = sys.stderr.isatty()
        self._due = time.monotonic() + _QUIET_SECONDS if enabled else float("inf")
        self._drawn = False

    def __call__(self, doing: str, done: int, total: int) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        self._due = now + (0.1 if self._terminal else 5)
        line = f"{doing}: {100 * done // total}%" if total > 0 else f"{doing}..."
        sys.stderr.write(f"\r\x1b[K{line}" if self._terminal else f"{line}\n")
        sys.stderr.flush()
        self._drawn = self._terminal

    def clear(self) -> None:
        if self._drawn:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
            self._drawn = False

    def __enter__(self) -> "Meter":
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()
