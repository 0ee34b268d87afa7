"""The daemon's two sockets. Each connection has a thread, so a slow peer holds up only itself."""

import contextlib
import functools
import logging
import os
import socket
import struct
import threading
import time
from collections.abc import Callable

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.linux import pid_namespaces
from agentwatch.core.wire import Message
from agentwatch.daemon.agents import orders
from agentwatch.daemon.agents.desk import AgentDesk
from agentwatch.daemon.api import shares
from agentwatch.daemon.calls import lending
from agentwatch.daemon.calls.open_calls import Calls
from agentwatch.daemon.runs import unwatched
from agentwatch.daemon.runs.registry import Runs
from agentwatch.daemon.state import killing
from agentwatch.daemon.state.live import LiveRun

_log = logging.getLogger(__name__)

MESSAGES_A_SECOND = 20_000  # for each run
BYTES_A_MESSAGE = 1024  # a longer message counts as several
_LARGE = 64 << 10  # only one message of this size is read at a time
_IDLE_SECONDS = 86_400  # then a connection is closed, and its client makes another
_ACCEPT_RETRY = 0.05
_UCRED = struct.Struct("iII")  # pid, uid, gid


class Listener:
    """`admit(pid, uid)` returns the function that serves the connection, or None to refuse it."""

    def __init__(
        self,
        path: str,
        mode: int,
        admit: Callable[[int, int], Callable[[socket.socket], None] | None],
    ) -> None:
        self._path, self._admit = path, admit
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        wire.at_path(self._socket.bind, path)
        os.chmod(path, mode)
        self._socket.listen(socket.SOMAXCONN)
        self._closed = False
        threading.Thread(target=self._accept, name="accept", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)
        self._socket.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while not self._closed:
            try:
                peer, _ = self._socket.accept()
            except OSError:  # closed, or out of descriptors for now
                time.sleep(_ACCEPT_RETRY)
                continue
            try:
                credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size)
                pid, uid, _ = _UCRED.unpack(credentials)
                serve = (
                    self._admit(pid, uid)
                    if pid
                    else functools.partial(refuse, pid_namespaces.APART)
                )
                if serve is None:
                    raise PermissionError
                threading.Thread(target=_serve, args=(serve, peer), daemon=True).start()
            except (OSError, RuntimeError):
                peer.close()


def _serve(serve: Callable[[socket.socket], None], peer: socket.socket) -> None:
    with peer, contextlib.suppress(OSError):
        try:
            serve(peer)
        except wire.WireError as error:
            wire.send(peer, {"error": str(error)})


def refuse(why: str, peer: socket.socket) -> None:
    wire.receive(peer)
    wire.send(peer, {"error": why})


def answer(handle: Callable[[], Message]) -> Message:
    try:
        return handle()
    except AgentwatchError as error:
        return {"error": str(error)}
    except Exception as error:
        _log.exception("a request failed")
        return {"error": f"the daemon failed on this request: {type(error).__name__}: {error}"}


class _Allowance:
    """A run's share of the daemon."""

    def __init__(self) -> None:
        self.connections = shares.Connections()
        self.large = threading.Lock()
        self._paid_until = 0.0

    def spend(self, size: int) -> None:
        """Limits the rate of messages: after a burst of one second's worth, the sender waits."""
        now = time.monotonic()
        cost = (1 + size // BYTES_A_MESSAGE) / MESSAGES_A_SECOND
        self._paid_until = due = max(self._paid_until, now - 1) + cost
        if due > now:
            time.sleep(due - now)


def _raw(inbox: wire.Inbox, allowance: _Allowance) -> bytes:
    """The one request of a coding agent's link, which is no JSON."""
    size = inbox.size(orders.MAX_REQUEST)
    allowance.spend(size)
    with allowance.large if size >= _LARGE else contextlib.nullcontext():
        return inbox.raw(size)


def _too_many(peer: socket.socket) -> None:
    limit = f"{shares.MAX_CONNECTIONS:,}"
    raise wire.WireError(f"this run has too many requests under way at once: the limit is {limit}")


class RunSocket:
    """Begins and ends calls, and nothing else. The kernel says which run is asking."""

    def __init__(self, layout: Layout, runs: Runs, calls: Calls, agents: AgentDesk) -> None:
        self._runs, self._calls, self._agents = runs, calls, agents
        self._handlers: dict[str, Callable[[LiveRun, int, Message], Message]] = {
            "begin": calls.begin,
            "wait": calls.wait,
            "settled": calls.settled,
            "refused": calls.refused,
            "piece": calls.piece,
            "end": calls.end,
            "lend": functools.partial(lending.lend, calls),
            "role": agents.take_role,
            "unwatched": functools.partial(unwatched.ask, layout),
        }
        self._allowances: dict[str, _Allowance] = {}
        runs.on_forget.append(self._forget)

    def admit(self, pid: int, uid: int) -> Callable[[socket.socket], None] | None:
        run = killing.run_of(pid, list(self._runs.live.values()))
        if run is None:
            return None
        allowance = self._allowances.get(run.id) or self._allowances.setdefault(
            run.id, _Allowance()
        )
        if not allowance.connections.enter():
            return _too_many
        return lambda peer: self._converse(peer, run, pid, allowance)

    def _forget(self, run_id: str) -> None:
        self._allowances.pop(run_id, None)
        self._agents.forget(run_id)

    def _converse(self, peer: socket.socket, run: LiveRun, pid: int, allowance: _Allowance) -> None:
        try:
            inbox = wire.Inbox(peer)
            peer.settimeout(
                _IDLE_SECONDS
            )  # with a timeout Python waits in poll; see core/client.py
            while True:
                allowance.connections.set_idle(peer, True)
                size = inbox.size()
                if run.attachment and run.ending:  # the peer lives on, and may be another run's
                    return
                allowance.connections.set_idle(peer, False)
                allowance.spend(size)
                if size < _LARGE:
                    if (message := inbox.body(size)).get("op") == "link":
                        peer.sendall(self._agents.serve(run, pid, _raw(inbox, allowance), peer))
                        return
                    reply = self._handle(run, pid, message)
                else:
                    with allowance.large:
                        reply = self._handle(run, pid, inbox.body(size))
                try:
                    wire.send(peer, reply)
                except OSError:
                    self._calls.unheard(run, reply)
                    raise
        except wire.TooLarge as error:
            self._calls.refused(run, pid, {"reason": str(error)})
            raise
        finally:
            allowance.connections.leave(peer)

    def _handle(self, run: LiveRun, pid: int, message: Message) -> Message:
        op = message.get("op")
        handler = self._handlers.get(op) if type(op) is str else None
        if handler is None:
            return {"error": "a run's socket takes only begin, wait and end"}
        return answer(lambda: handler(run, pid, message))
