"""Asking the name servers of resolv.conf, from the run's network namespace."""

import contextlib
import selectors
import socket
import time
from collections.abc import Callable

import dns.exception
import dns.flags
import dns.inet
import dns.message
import dns.query
from dns.message import Message
from dns.rcode import Rcode
from dns.rdatatype import RdataType

from agentwatch.core.linux.name_files import ResolvConf
from agentwatch.daemon.network.resolver.owner import UpstreamRoute
from agentwatch.sandbox import namespaces

PAYLOAD = 1232
HEAD_START = 1.0  # seconds that a server has before the next is asked too, unless a client chose it
_PORT = 53
_MAX_SERVERS = 3  # as in glibc
_FAILURES = (OSError, EOFError, dns.exception.DNSException)


class UpstreamQuestion:
    """Nothing of the client's leaves but the name, the type and the route."""

    def __init__(
        self, netns: Callable[[], int], conf: ResolvConf, name: str, kind: RdataType
    ) -> None:
        self._netns, self._conf, self._name, self._kind = netns, conf, name, kind
        self._refusal: Message | None = None
        self._patience: float = 2 * conf.timeout  # glibc gives its last server a third more
        self.route = UpstreamRoute()  # that the answer came by

    def ask(
        self, route: UpstreamRoute, *, alone: bool = False, limit: float | None = None
    ) -> Message | None:
        """The first definite answer, else the last refusal, else None.

        A client that chose one of the machine's servers turns to the next by its own `timeout`,
        `attempts` and `rotate`. So while that server is silent no other is asked, and the end is
        a TimeoutError. `alone` says that no client waits.
        """
        conf = self._conf
        chosen = [each for each in conf.servers if each.partition("%")[0] == route.server]
        servers = list(dict.fromkeys((*chosen, *conf.servers)))[:_MAX_SERVERS]
        self.route = route._replace(tcp=route.tcp or conf.use_vc)
        self._patience = limit or self._patience
        if self.route.tcp:
            for server in servers:
                with contextlib.suppress(*_FAILURES):
                    if reply := self._definite(server, self._over_tcp(server)):
                        return reply
            if conf.use_vc or self._refusal:
                return self._refusal
            self.route = route._replace(tcp=False)
        if chosen and not alone:
            return self._over_udp(servers, None)
        with contextlib.suppress(TimeoutError):
            head_start = conf.timeout if chosen else min(HEAD_START, conf.timeout / _MAX_SERVERS)
            return self._over_udp(servers, head_start)
        return self._refusal

    def _over_udp(self, servers: list[str], head_start: float | None) -> Message | None:
        with contextlib.ExitStack() as stack:
            waiting = stack.enter_context(selectors.PollSelector())
            while servers or waiting.get_map():
                if servers:
                    server, query = servers.pop(0), self._query(self.route.edns)
                    try:
                        sock = stack.enter_context(self._connect(server, socket.SOCK_DGRAM))
                        sock.send(query.to_wire())
                    except OSError:
                        continue
                    waiting.register(sock, selectors.EVENT_READ, (sock, server, query))
                hurried = servers and head_start
                try:
                    if reply := self._next(waiting, head_start if hurried else self._patience):
                        return reply
                except TimeoutError:
                    if not hurried:
                        raise
        return self._refusal

    def _next(self, waiting: selectors.BaseSelector, seconds: float | None) -> Message | None:
        """Waits until one of the servers has answered, or has failed: then None."""
        deadline = time.monotonic() + (seconds or 0)
        while (left := deadline - time.monotonic()) > 0:
            for key, _ in waiting.select(left):
                sock, server, query = key.data
                try:
                    if not (reply := _receive(sock, query)):
                        continue
                    if reply.flags & dns.flags.TC:
                        reply = self._over_tcp(server)
                    reply = self._definite(server, reply)
                except _FAILURES:
                    reply = None
                waiting.unregister(sock)
                return reply
        raise TimeoutError

    def _over_tcp(self, server: str) -> Message:
        with self._connect(server, socket.SOCK_STREAM) as sock:
            query = self._query(self.route.edns)
            return dns.query.tcp(query, server, self._patience, _PORT, sock=sock)

    def _definite(self, server: str, reply: Message) -> Message | None:
        speaks = reply.answer or reply.additional or reply.flags & (dns.flags.AA | dns.flags.RA)
        if reply.rcode() == Rcode.NXDOMAIN or (reply.rcode() == Rcode.NOERROR and speaks):
            self.route = self.route._replace(server=server.partition("%")[0])
            return reply
        if reply.rcode() != Rcode.NOERROR:
            self._refusal = reply
        return None

    def _query(self, edns: bool) -> Message:
        """AD asks whether the server has validated its answer."""
        options = {"use_edns": 0, "payload": PAYLOAD} if edns else {}
        query = dns.message.make_query(self._name, self._kind, **options)  # type: ignore[arg-type]
        query.flags |= dns.flags.AD if self._conf.trust_ad else 0
        return query

    def _connect(self, server: str, kind: socket.SocketKind) -> socket.socket:
        def make() -> tuple[socket.socket, tuple[str | int, ...]]:
            """An interface's name, as in `fe80::1%eth0`, means something only there."""
            address = dns.inet.low_level_address_tuple((server, _PORT))
            return socket.socket(dns.inet.af_for_address(server), kind), address

        sock, address = namespaces.in_network(self._netns(), make)
        try:
            sock.settimeout(min(self._conf.timeout, self._patience))
            sock.connect(address)
            sock.setblocking(False)
        except BaseException:
            sock.close()
            raise
        return sock


def _receive(sock: socket.socket, query: Message) -> Message | None:
    """None for a datagram that is no answer to the query."""
    try:
        reply = dns.message.from_wire(
            sock.recv(65535), ignore_trailing=True, raise_on_truncation=True
        )
    except dns.message.Truncated as cut:
        reply = cut.message()  # type: ignore[no-untyped-call]
    except (BlockingIOError, dns.exception.DNSException):
        return None
    return reply if query.is_response(reply) else None
