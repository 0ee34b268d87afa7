"""One change at a time. So no task of the run can move a folder, or swap a name, between a verdict
and its deed. The library takes the same lock."""

import threading

from agentwatch.sandbox.warden.native.shared import library


class TurnLock:
    def __init__(self) -> None:
        lock = threading.Lock()
        self.take = library.take_turn if library else lock.acquire
        self._end = library.end_turn if library else lock.release

    def __enter__(self) -> None:
        self.take()

    def __exit__(self, *error: object) -> None:
        self._end()
