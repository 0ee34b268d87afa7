"""From one DNS query to its reply."""

import re
import socket

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.opcode
import dns.rdataclass
import dns.reversename
import dns.rrset
from dns.rcode import Rcode
from dns.rdatatype import RdataType

from agentwatch.daemon.network.resolver.callbacks import Install, MayResolve
from agentwatch.daemon.network.resolver.settings import ResolverSettings
from agentwatch.daemon.network.resolver.upstream import PAYLOAD, Upstream

_ADDRESSES = (RdataType.A, RdataType.AAAA)
# The type is the one other thing that the client chooses, so only those in common use go out.
_FORWARDED = frozenset(
    {*_ADDRESSES, RdataType.CNAME, RdataType.MX, RdataType.TXT, RdataType.SRV, RdataType.NS}
    | {RdataType.SOA, RdataType.PTR, RdataType.CAA, RdataType.SVCB, RdataType.HTTPS}
)
_REVERSE = (dns.reversename.ipv4_reverse_domain, dns.reversename.ipv6_reverse_domain)
_ODD = re.compile(rb"[^a-z0-9_-]")
_MAX_CNAMES = 16
_PLAIN_UDP, _TCP = 512, 65535


class Answerer:
    def __init__(
        self,
        settings: ResolverSettings,
        upstream: Upstream,
        judge: MayResolve,
        install: Install,
        granted: MayResolve | None,
    ) -> None:
        self._settings = settings
        self._upstream = upstream
        self._judge = judge
        self._install = install
        self._granted = granted

    def answer(self, packet: bytes, protocol: int, port: int) -> bytes | None:
        """None for what is not a query."""
        try:
            query = dns.message.from_wire(packet)
            reply = dns.message.make_response(query, recursion_available=True, our_payload=PAYLOAD)
        except (dns.exception.DNSException, ValueError):
            return None
        if query.opcode() != dns.opcode.QUERY:
            reply.set_rcode(Rcode.NOTIMP)
        elif len(query.question) != 1:
            reply.question = []
            reply.set_rcode(Rcode.FORMERR)
        else:
            reply.set_rcode(self._fill(reply, query.question[0], protocol, port))
        room = max(min(query.payload, PAYLOAD), _PLAIN_UDP)
        limit = _TCP if protocol == socket.IPPROTO_TCP else room
        return reply.to_wire(max_size=limit, prefer_truncation=True, want_shuffle=False)

    def _fill(
        self, reply: dns.message.Message, question: dns.rrset.RRset, protocol: int, port: int
    ) -> Rcode:
        asked, kind = question.name.canonicalize(), question.rdtype
        name = _spell(asked)
        # Servers look up their own address as they start. It is no breach, and it stays here.
        if any(map(asked.is_subdomain, _REVERSE)) or self._is_guess(name, protocol, port):
            return Rcode.NXDOMAIN
        # REFUSED would end the client's walk along its search list.
        if not self._judge(protocol, port, name) or "\\" in name:
            return Rcode.NXDOMAIN
        if question.rdclass != dns.rdataclass.IN or kind not in _FORWARDED:
            return Rcode.NOTIMP
        if kind in _ADDRESSES and name in self._settings.hosts:
            found = [a for a in self._settings.hosts[name] if (":" in a) == (kind != RdataType.A)]
            if found:
                reply.answer = [dns.rrset.from_text_list(question.name, 0, "IN", kind, found)]
            return Rcode.NOERROR

        told = self._upstream.ask(asked, kind)
        if told is None:
            return Rcode.SERVFAIL
        reply.answer = _chain(told, asked, kind)
        reply.authority = [each for each in told.authority if each.rdtype == RdataType.SOA]
        if told.rcode() == Rcode.NXDOMAIN:
            return Rcode.NXDOMAIN
        if reply.answer and reply.answer[-1].rdtype in _ADDRESSES:
            ttl = min(each.ttl for each in reply.answer)
            self._install(name, [(record.address, ttl) for record in reply.answer[-1]])
        return Rcode.NOERROR

    def _is_guess(self, name: str, protocol: int, port: int) -> bool:
        """Whether the client's library merely put a search domain after a granted full name."""
        for domain in self._settings.search:
            stem = name.removesuffix("." + domain)
            if self._granted and stem != name and "." in stem:
                if self._granted(protocol, port, name):
                    return False
                if self._granted(protocol, port, stem):
                    return True
        return False


def _spell(name: dns.name.Name) -> str:
    """With odd bytes escaped. A dot within a label must not pass for the end of one."""
    labels = (_ODD.sub(lambda odd: b"\\%03d" % odd[0][0], label) for label in name.labels[:-1])
    return b".".join(labels).decode() or "."


def _chain(
    told: dns.message.Message, name: dns.name.Name, kind: RdataType
) -> list[dns.rrset.RRset]:
    """The records that lead from `name` to its answer. A server's other records are dropped."""
    chain: list[dns.rrset.RRset] = []
    while len(chain) <= _MAX_CNAMES:
        if final := told.get_rrset(told.answer, name, dns.rdataclass.IN, kind):
            return [*chain, final]
        alias = told.get_rrset(told.answer, name, dns.rdataclass.IN, RdataType.CNAME)
        if not alias or alias in chain:
            break
        chain.append(alias)
        name = alias[0].target
    return chain
