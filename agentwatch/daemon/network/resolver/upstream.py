"""Asking the name servers of resolv.conf, from the run's network namespace."""

import contextlib
import socket
import threading
from collections.abc import Callable

import dns.exception
import dns.flags
import dns.inet
import dns.message
import dns.name
import dns.query
import dns.rcode
from dns.rdatatype import RdataType

from agentwatch.sandbox import namespaces

PAYLOAD = 1232
TIMEOUT = 2.0  # glibc waits 5 s for us, so a dead server leaves time for the next
_PORT = 53
_ROUNDS = 2


class Upstream:
    def __init__(
        self, servers: list[str], netns: Callable[[], int], closed: threading.Event
    ) -> None:
        self._servers = servers
        self._netns = netns
        self._closed = closed

    def ask(self, name: dns.name.Name, kind: RdataType) -> dns.message.Message | None:
        """The first definite answer, or None. Nothing of the client's but name and type leaves."""
        for server in self._servers * _ROUNDS:
            if self._closed.is_set():
                break
            with contextlib.suppress(OSError, EOFError, dns.exception.DNSException):
                reply = self._exchange(server, dns.message.make_query(name, kind, payload=PAYLOAD))
                if reply.rcode() == dns.rcode.FORMERR:  # a server from before EDNS
                    reply = self._exchange(server, dns.message.make_query(name, kind))
                if reply.rcode() in (dns.rcode.NOERROR, dns.rcode.NXDOMAIN):
                    self._servers = [server, *(s for s in self._servers if s != server)]
                    return None if self._closed.is_set() else reply
        return None

    def _exchange(self, server: str, query: dns.message.Message) -> dns.message.Message:
        with self._connect(server, socket.SOCK_DGRAM) as sock:
            reply = dns.query.udp(query, server, TIMEOUT, _PORT, sock=sock)
        if reply.flags & dns.flags.TC:
            with self._connect(server, socket.SOCK_STREAM) as sock:
                reply = dns.query.tcp(query, server, TIMEOUT, _PORT, sock=sock)
        return reply

    def _connect(self, server: str, kind: socket.SocketKind) -> socket.socket:
        sock = namespaces.in_network(
            self._netns(), lambda: socket.socket(dns.inet.af_for_address(server), kind)
        )
        try:
            sock.settimeout(TIMEOUT)
            sock.connect(dns.inet.low_level_address_tuple((server, _PORT)))
            sock.setblocking(False)
        except BaseException:
            sock.close()
            raise
        return sock
