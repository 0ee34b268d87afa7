"""The warden's loop: threads that receive holds at once, whatever is being done about others.

Until a hold is received, a signal can fail its syscall with EINTR. So one thread always waits.
"""

import select
import threading
from collections.abc import Callable

from agentwatch.sandbox.warden.notifications import Hold, SeccompListener

MAX_THREADS = 64  # each takes about 60 kB


class Receivers:
    """`spawn` starts a thread that runs its argument. `serve` must answer or park each hold."""

    def __init__(
        self,
        listener: SeccompListener,
        serve: Callable[[Hold], None],
        spawn: Callable[[Callable[[], None]], None],
    ) -> None:
        self._listener, self._serve, self._spawn = listener, serve, spawn
        self._lock = threading.Lock()
        self._threads = self._idle = 1

    def run(self) -> None:
        while not self._is_over():
            while hold := self._listener.receive():
                with self._lock:
                    self._idle -= 1
                    more = not self._idle and self._threads < MAX_THREADS
                    self._threads += more
                    self._idle += more
                if more:
                    self._spawn(self.run)
                self._serve(hold)
                with self._lock:
                    self._idle += 1

    def _is_over(self) -> bool:
        """Whether the last task of the run has gone."""
        state = select.poll()
        state.register(self._listener, select.POLLIN)
        return any(events & select.POLLHUP for _, events in state.poll(0))
