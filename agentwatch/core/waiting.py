"""Lets any number of calls wait for approval over one connection, as descriptors are scarce."""

import threading
from collections.abc import Callable, Collection


class WaitingTogether:
    """`ask` gives those of the uids that no longer wait, after a second at most."""

    def __init__(self, ask: Callable[[list[str]], Collection[str]]) -> None:
        self._ask = ask
        self._lock = threading.Lock()
        self._waiting: dict[str, threading.Event] = {}
        self._errors: dict[str, Exception] = {}
        self._asking = threading.Lock()

    def wait(self, uid: str, seconds: float) -> bool:
        """Whether it is settled. One waiting thread asks for all, and all get its error."""
        with self._lock:
            settled = self._waiting.setdefault(uid, threading.Event())
        try:
            for _ in range(max(1, int(seconds))):
                if self._asking.acquire(blocking=False):
                    try:
                        self._ask_for_all()
                    finally:
                        self._asking.release()
                elif not settled.is_set():
                    settled.wait(1)
                if error := self._errors.get(uid):
                    raise error
                if settled.is_set():
                    return True
            return False
        finally:
            with self._lock:
                del self._waiting[uid]
                self._errors.pop(uid, None)

    def _ask_for_all(self) -> None:
        with self._lock:
            waiting = dict(self._waiting)
        try:
            settled = self._ask([uid for uid, each in waiting.items() if not each.is_set()])
        except Exception as error:
            with self._lock:
                settled = waiting = dict(self._waiting)
                self._errors.update(dict.fromkeys(waiting, error))
        for uid in settled:
            waiting[uid].set()
