"""A run's connections to the daemon. Idle ones make way, as a client just makes another."""

import contextlib
import socket
import threading

MAX_CONNECTIONS = 2048  # twice the calls that may wait for approval
_IDLE_KEPT = 512


class Connections:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._count = 0
        self._idle: dict[socket.socket, None] = {}  # the longest idle first

    def enter(self) -> bool:
        """False if too many are busy. Otherwise `leave` must follow."""
        with self._lock:
            if len(self._idle) >= _IDLE_KEPT:
                del self._idle[oldest := next(iter(self._idle))]
                with contextlib.suppress(OSError):  # a request that is on its way is still served
                    oldest.shutdown(socket.SHUT_RD)
            if self._count >= MAX_CONNECTIONS:
                return False
            self._count += 1
            return True

    def set_idle(self, peer: socket.socket, is_idle: bool) -> None:
        with self._lock:
            if is_idle:
                self._idle[peer] = None
            else:
                self._idle.pop(peer, None)

    def leave(self, peer: socket.socket) -> None:
        with self._lock:
            self._count -= 1
            self._idle.pop(peer, None)
