"""The gateway's line to the daemon, which records its calls and holds their approvals."""

import threading

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.wire import Message
from agentwatch.sandbox.supervisor.daemon_link import Link

_CGROUPS_KEPT = 4096


class Ledger:
    """Thread-safe. Starts a daemon where none is up, and keeps that one from leaving."""

    def __init__(self, layout: Layout, policies: dict[str, str]) -> None:
        self._link = Link(layout)
        self._policies = policies
        self._lock = threading.Lock()
        self._announced: dict[int, Message] = {}

    def open(self) -> None:
        with self._lock:
            self._introduce()

    def ask(self, message: Message) -> Message:
        with self._lock:
            try:
                reply = self._link.ask(message, spawn=True)
                if reply.get("stranger"):  # a new connection, perhaps to a new daemon
                    self._introduce()
                    reply = self._link.ask(message, spawn=True)
            except OSError as error:
                self._link.close()
                raise AgentwatchError(f"the daemon cannot be reached: {error}") from None
        if reply.get("stranger"):
            raise AgentwatchError("the daemon keeps dropping the connection")
        return reply

    def announced(self, cgroup: int) -> Message | None:
        return self._announced.get(cgroup)

    def announce(self, cgroup: int) -> Message:
        """From now on, the calls of the run in this cgroup are compared with the model's.

        Gives that `run`, if there is one, and its `session`.
        """
        reply = self.ask({"op": "gateway_client", "cgroup": cgroup})
        if len(self._announced) >= _CGROUPS_KEPT:
            self._announced.clear()
        self._announced[cgroup] = reply
        return reply

    def close(self) -> None:
        """Returns once everything is stored, and a daemon that only we needed has left."""
        with self._lock:
            try:
                reply = self._link.ask({"op": "release"}, spawn=False)
            except (AgentwatchError, OSError):
                return
            finally:
                self._link.close()
            if reply.get("leaving"):
                self._link.await_exit(reply["leaving"])

    def _introduce(self) -> None:
        self._announced.clear()
        self._link.ask({"op": "hold"}, spawn=True)
        self._link.ask({"op": "gateway_open", "policies": self._policies}, spawn=True)
