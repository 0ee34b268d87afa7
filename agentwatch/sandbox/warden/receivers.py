"""The warden's loop: threads that receive holds at once, whatever is being done about others.

Until a hold is received, a signal can fail its syscall with EINTR. So one thread always waits.
"""

import ctypes
import select
import threading
from collections.abc import Callable

from agentwatch.sandbox.warden.native.shared import library, shared
from agentwatch.sandbox.warden.notifications import NOTIFICATION, Hold, SeccompListener, hold_in

MAX_THREADS = 64  # each takes about 60 kB

_A_HOLD_AND_NO_LISTENER = 2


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
        shared.listener, shared.may_add_thread = listener.fileno(), True

    def run(self) -> None:
        while not self._is_over():
            while received := self._receive():
                hold, alone = received
                with self._lock:
                    self._idle -= 1
                    more = (alone or not self._idle) and self._threads < MAX_THREADS
                    self._threads += more
                    self._idle += more
                    shared.may_add_thread = self._threads < MAX_THREADS
                if more:
                    self._spawn(self.run)
                self._serve(hold)
                with self._lock:
                    self._idle += 1

    def _receive(self) -> tuple[Hold, bool] | None:
        """The next hold that the library does not answer, and whether it keeps the others busy."""
        if library is None:
            hold = self._listener.receive()
            return hold and (hold, False)
        data = ctypes.create_string_buffer(NOTIFICATION.size)
        found = library.next_hold(data)
        return (hold_in(data.raw), found == _A_HOLD_AND_NO_LISTENER) if found else None

    def _is_over(self) -> bool:
        """Whether the last task of the run has gone."""
        state = select.poll()
        state.register(self._listener, select.POLLIN)
        return any(events & select.POLLHUP for _, events in state.poll(0))
