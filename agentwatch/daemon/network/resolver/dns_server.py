"""The resolver's sockets and threads. Each run has its own, so it can only ever starve itself."""

import contextlib
import errno
import logging
import os
import select
import socket
import threading
import time
import weakref
from functools import cached_property, partial
from typing import TYPE_CHECKING

from agentwatch.daemon.network.resolver.lanes import Lanes
from agentwatch.daemon.network.resolver.owner import AddressAnswer, DnsClient, ResolverOwner
from agentwatch.sandbox import namespaces

if TYPE_CHECKING:
    from agentwatch.daemon.network.resolver.answers import Answerer


MAX_CONNECTIONS = 128  # with `use-vc`, each look-up has one
MAX_QUERY = 4096
CLIENT_TIMEOUT = 10.0

_IP_FREEBIND, _SO_RCVBUFFORCE = 15, 33
_RECEIVE_BYTES = 1 << 20  # the usual buffer holds a burst of only some 250 queries
_BIND_ATTEMPTS = 20
_SETTLE_POLL = 0.002

log = logging.getLogger(__name__)


class _Unjudged:
    """Stands for a query, or for a connection that may hold one."""


class Resolver:
    """Answers on `port` of 127.0.0.1 and ::1, over UDP and TCP, in the run's network namespace.

    It takes the `port` that it is given if that is free: clients may keep their sockets while
    the daemon restarts. The descriptor remains the caller's.
    """

    def __init__(self, netns_fd: int, owner: ResolverOwner, port: int = 0) -> None:
        self._owner = owner
        self._sockets = namespaces.in_network(netns_fd, partial(_bind_all, port))
        self.port: int = self._sockets[0].getsockname()[1]
        self._netns = open(os.dup(netns_fd), "rb", buffering=0)  # noqa: SIM115
        self._closed = threading.Event()
        self._wake = os.eventfd(0)
        self._lanes = Lanes()
        self._talkers = threading.Semaphore(2 * MAX_CONNECTIONS)
        self._connections: list[socket.socket] = []
        self._lock = threading.Lock()
        self._taking = threading.Lock()
        self._unjudged = weakref.WeakSet[object]()  # a query that is dropped leaves it too
        self._thread = threading.Thread(target=self._serve, name="resolver", daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._closed.is_set():
            return
        self._closed.set()
        os.eventfd_write(self._wake, 1)
        self._thread.join()
        self._hang_up(keep=0)
        for sock in self._sockets:
            sock.close()
        self._netns.close()
        os.close(self._wake)

    def settle(self, seconds: float) -> int:
        """Waits until each query that has come is judged, and gives the number that are not."""
        deadline, poller = time.monotonic() + seconds, select.poll()
        for sock in self._sockets:
            poller.register(sock, select.POLLIN)
        while True:
            with self._taking:
                left = len(poller.poll(0)) + len(self._unjudged)
            if not left or time.monotonic() > deadline:
                return left
            time.sleep(_SETTLE_POLL)

    def ask_again(self, earlier: AddressAnswer) -> AddressAnswer | None:
        """What the name's addresses are now. None if no server can tell."""
        return self._answerer.ask_again(earlier)

    @cached_property
    def _answerer(self) -> "Answerer":
        from agentwatch.daemon.network.resolver.answers import Answerer

        return Answerer(self._owner, self._netns.fileno)

    def _answer(
        self, query: bytes, client: DnsClient | None, tcp: bool, mark: object
    ) -> bytes | None:
        try:
            if self._closed.is_set():
                return None
            return self._answerer.answer(query, client, tcp, partial(self._unjudged.discard, mark))
        except Exception:
            if not self._closed.is_set():
                log.exception("a DNS query went unanswered")
            return None

    def _serve(self) -> None:
        by_fd = {sock.fileno(): sock for sock in self._sockets}
        poller = select.poll()
        for fd in (*by_fd, self._wake):
            poller.register(fd, select.POLLIN)
        while not self._closed.is_set():
            for sock in (by_fd[fd] for fd, _ in poller.poll() if fd in by_fd):
                try:
                    with self._taking:
                        (self._receive if sock.type == socket.SOCK_DGRAM else self._accept)(sock)
                except BlockingIOError:
                    pass
                except (OSError, RuntimeError):  # out of descriptors or threads: do not spin
                    self._closed.wait(0.05)

    def _receive(self, sock: socket.socket) -> None:
        query, sender = sock.recvfrom(MAX_QUERY)
        client = self._owner.client(socket.IPPROTO_UDP, sender[1])
        mark = self._mark()

        def reply() -> None:
            answer = self._answer(query, client, False, mark)
            self._unjudged.discard(mark)
            if answer:
                with contextlib.suppress(OSError):
                    sock.sendto(answer, sender)

        self._lanes.submit(client.server if client else None, reply)

    def _mark(self) -> object:
        self._unjudged.add(mark := _Unjudged())
        return mark

    def _accept(self, listener: socket.socket) -> None:
        connection, client = listener.accept()
        self._hang_up(keep=MAX_CONNECTIONS - 1)
        if not self._talkers.acquire(timeout=0.05):
            connection.close()
            return
        with self._lock:
            self._connections.append(connection)
        threading.Thread(
            target=self._talk,
            args=(connection, client[1], self._mark()),
            name="resolver",
            daemon=True,
        ).start()

    def _hang_up(self, keep: int) -> None:
        """End the oldest connections, so that idle ones cannot keep a new client out."""
        with self._lock:
            while len(self._connections) > keep:
                with contextlib.suppress(OSError):
                    self._connections.pop(0).shutdown(socket.SHUT_RDWR)

    def _talk(self, connection: socket.socket, port: int, mark: object) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._unjudged.add(mark)
                deadline = time.monotonic() + CLIENT_TIMEOUT
                size = int.from_bytes(_read(connection, 2, deadline), "big")
                if size > MAX_QUERY:
                    break
                query = _read(connection, size, deadline)
                answer = self._answer(
                    query, self._owner.client(socket.IPPROTO_TCP, port), True, mark
                )
                if answer is None:
                    break
                connection.settimeout(CLIENT_TIMEOUT)
                connection.sendall(len(answer).to_bytes(2, "big") + answer, socket.MSG_NOSIGNAL)
        self._unjudged.discard(mark)
        with self._lock:
            if connection in self._connections:
                self._connections.remove(connection)
            connection.close()
        self._talkers.release()


def _read(connection: socket.socket, size: int, deadline: float) -> bytes:
    data = b""
    while len(data) < size:
        connection.settimeout(max(deadline - time.monotonic(), 0))
        part = connection.recv(size - len(data))
        if not part:
            raise ConnectionResetError
        data += part
    return data


def _bind_all(wished: int) -> list[socket.socket]:
    """Four sockets on one port. Another program may hold that port for one of the later three."""
    for port in (wished, *[0] * _BIND_ATTEMPTS):
        try:
            return _bind_one_port(port)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    return _bind_one_port(0)


def _bind_one_port(port: int) -> list[socket.socket]:
    sockets = []
    with contextlib.ExitStack() as undo:
        for family, host in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
            for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                try:
                    sock = undo.enter_context(socket.socket(family, kind))
                except OSError as error:
                    if error.errno == errno.EAFNOSUPPORT:  # a kernel without IPv6
                        continue
                    raise
                sock.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)  # loopback may be down
                sock.setblocking(False)
                sock.bind((host, port))
                port = sock.getsockname()[1]
                if kind == socket.SOCK_STREAM:
                    sock.listen(4 * MAX_CONNECTIONS)
                else:
                    with contextlib.suppress(PermissionError):
                        sock.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _RECEIVE_BYTES)
                sockets.append(sock)
        undo.pop_all()
    return sockets
