"""From one DNS query to its reply."""

import contextlib
from collections.abc import Callable

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.opcode
import dns.rdataclass
import dns.reversename
import dns.rrset
from dns.message import Message
from dns.rcode import Rcode
from dns.rdatatype import RdataType

from agentwatch.core.linux import name_files
from agentwatch.daemon.network.resolver import search
from agentwatch.daemon.network.resolver.owner import (
    AddressAnswer,
    DnsClient,
    ResolverOwner,
    ResolverSettings,
    UpstreamRoute,
)
from agentwatch.daemon.network.resolver.upstream import PAYLOAD, UpstreamQuestion

_ADDRESSES = (RdataType.A, RdataType.AAAA)
# The client chooses the type too, so only those in common use go out.
_FORWARDED = frozenset(
    {*_ADDRESSES, RdataType.CNAME, RdataType.MX, RdataType.TXT, RdataType.SRV, RdataType.NS}
    | {RdataType.SOA, RdataType.PTR, RdataType.CAA, RdataType.SVCB, RdataType.HTTPS}
    | {RdataType.NAPTR, RdataType.SSHFP, RdataType.TLSA}
)
_DEFINITE = (Rcode.NOERROR, Rcode.NXDOMAIN)
_REVERSE = (dns.reversename.ipv4_reverse_domain, dns.reversename.ipv6_reverse_domain)
_MAX_CNAMES = 16
_PLAIN_UDP, _TCP = 512, 65535


class Answerer:
    def __init__(self, owner: ResolverOwner, netns: Callable[[], int]) -> None:
        self._owner, self._netns = owner, netns

    def answer(
        self,
        packet: bytes,
        client: DnsClient | None,
        tcp: bool,
        judged: Callable[[], None] = lambda: None,
    ) -> bytes | None:
        """None for what is not a query, and where the client's server is silent."""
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
        elif client:
            try:
                route = UpstreamRoute(client.server, tcp, query.edns >= 0)
                reply.set_rcode(self._fill(reply, query.question[0], client, route, judged))
            except TimeoutError:
                return None
        else:
            reply.set_rcode(Rcode.NXDOMAIN)
        limit = _TCP if tcp else max(min(query.payload, PAYLOAD), _PLAIN_UDP)
        return reply.to_wire(max_size=limit, prefer_truncation=True, want_shuffle=False)

    def ask_again(self, earlier: AddressAnswer) -> AddressAnswer | None:
        """None if no server can tell."""
        kind = RdataType.AAAA if earlier.six else RdataType.A
        question = UpstreamQuestion(self._netns, self._owner.settings().conf, earlier.name, kind)
        told = question.ask(earlier.route, alone=True)
        if told is None or told.rcode() not in _DEFINITE:
            return None
        return _addresses(earlier.name, kind, _chain(told, earlier.name, kind), question.route)

    def _fill(
        self,
        reply: Message,
        asked: dns.rrset.RRset,
        client: DnsClient,
        route: UpstreamRoute,
        judged: Callable[[], None],
    ) -> Rcode:
        settings, kind = self._owner.settings(), asked.rdtype
        name = name_files.spell(*asked.name.labels[:-1]) or "."
        if any(map(asked.name.is_subdomain, _REVERSE)):
            # Servers look up their own address as they start. It is no breach.
            meaning = search.QueryMeaning(None) if self._was_given(asked.name) else None
        else:
            meaning = search.meaning(
                name, client, settings, lambda other: self._exists(other, settings, route)
            )
        # REFUSED would end the client's walk along its search list.
        if not meaning or (meaning.judged and not client.judge(meaning.judged)) or "\\" in name:
            return Rcode.NXDOMAIN
        judged()
        if asked.rdclass != dns.rdataclass.IN or kind not in _FORWARDED:
            return Rcode.NOTIMP

        listed = [a for a in settings.hosts.get(name, ()) if kind == _ADDRESSES[":" in a]]
        is_local = name == "localhost" and name in settings.hosts
        question = UpstreamQuestion(self._netns, settings.conf, name, kind)
        told = None if is_local else question.ask(route)
        if is_local or (listed and (told is None or told.rcode() != Rcode.NOERROR)):
            if listed:
                reply.answer = [dns.rrset.from_text_list(asked.name, 0, "IN", kind, listed)]
            return Rcode.NOERROR
        if told is None or told.rcode() > Rcode.REFUSED:
            return Rcode.SERVFAIL
        if told.rcode() in _DEFINITE:
            reply.answer = _chain(told, name, kind)
            reply.authority = [each for each in told.authority if each.rdtype == RdataType.SOA]
            reply.flags |= told.flags & dns.flags.AD if settings.conf.trust_ad else 0
            answer = _addresses(name, kind, reply.answer, question.route)
            if answer.addresses:
                self._owner.install(answer, meaning.short_names)
        return told.rcode()

    def _exists(self, name: str, settings: ResolverSettings, route: UpstreamRoute) -> bool:
        """The client waits meanwhile, so a slow server counts as a no."""
        if "\\" not in name:
            with contextlib.suppress(TimeoutError, dns.exception.DNSException):
                question = UpstreamQuestion(self._netns, settings.conf, name, RdataType.A)
                told = question.ask(route, limit=settings.conf.timeout / 2)
                return told is not None and told.rcode() == Rcode.NOERROR
        return False

    def _was_given(self, reverse: dns.name.Name) -> bool:
        """Whether this is the reverse name of an address that an answer has held."""
        try:
            address = dns.reversename.to_address(reverse.canonicalize())
        except (dns.exception.DNSException, ValueError):
            return False
        return dns.reversename.from_address(address) == reverse and bool(self._owner.asked(address))


def _addresses(
    name: str, kind: RdataType, chain: list[dns.rrset.RRset], route: UpstreamRoute
) -> AddressAnswer:
    records = chain[-1] if chain and chain[-1].rdtype in _ADDRESSES else ()
    ttl = min((each.ttl for each in chain), default=0)
    return AddressAnswer(
        name, kind == RdataType.AAAA, tuple(r.address for r in records), ttl, route
    )


def _chain(told: Message, start: str, kind: RdataType) -> list[dns.rrset.RRset]:
    """The records that lead from a name to its answer. A server's other records are dropped."""
    chain: list[dns.rrset.RRset] = []
    name = dns.name.from_text(start)
    while len(chain) <= _MAX_CNAMES:
        if final := told.get_rrset(told.answer, name, dns.rdataclass.IN, kind):
            return [*chain, final]
        alias = told.get_rrset(told.answer, name, dns.rdataclass.IN, RdataType.CNAME)
        if not alias or alias in chain:
            break
        chain.append(alias)
        name = alias[0].target
    return chain
