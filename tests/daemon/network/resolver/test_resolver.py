"""The resolver by itself, in a network namespace with a name server of the test's own."""

import contextlib
import os
import random
import socket
import threading

import dns.edns
import dns.flags
import dns.message
import dns.name
import dns.opcode
import dns.query
import dns.rrset
import pytest
from dns.rcode import Rcode

from agentwatch.core.linux import name_files
from agentwatch.daemon.network.resolver import Resolver, dns_server, lanes, upstream
from agentwatch.daemon.network.resolver.owner import NameGrant, ResolverSettings
from tests.support.network import NAME_SERVER, Host, NameServer

pytestmark = pytest.mark.kernel

ZONE = """
api.good.test.   300 A     198.51.100.1
api.good.test.   120 AAAA  2001:db8::1
api.good.test.   300 TXT   "hello"
www.good.test.    30 CNAME edge.cdn.test.
edge.cdn.test.   600 CNAME node.cdn.test.
node.cdn.test.   600 A     198.51.100.2
loop.good.test.   30 CNAME loop.good.test.
bad.test.        300 A     198.51.100.66
1.100.51.198.in-addr.arpa. 300 PTR api.good.test.
""" + "".join(f"many.good.test. 60 A 203.0.113.{n}\n" for n in range(1, 151))


class Rig:
    """The resolver's owner, and its only client."""

    server, audited = None, False

    def __init__(self, host, name_server):
        self.host, self.upstream = host, name_server
        self.ports, self.judged, self.installed, self.resolvers = [], [], [], []

    def start(self, conf=f"nameserver {NAME_SERVER}\n", hosts="", port=0):
        conf = name_files.resolv_conf(conf, "box", {})
        self.settings = lambda: ResolverSettings(conf, conf.search, name_files.hosts(hosts), "box")
        resolver = Resolver(self.host.netns, self, port)
        self.resolvers.append(resolver)
        self.port = resolver.port
        return resolver

    def client(self, protocol, port):
        self.ports.append((protocol, port))
        return self

    def grant(self, name):
        return NameGrant.WILDCARD if name.endswith(".good.test") else NameGrant.NONE

    def judge(self, name):
        self.judged.append(name)
        return self.grant(name).allows

    def own_search(self):
        return ()

    def install(self, answer, short_names):
        self.installed.append((answer.name, [(each, answer.ttl) for each in answer.addresses]))

    def asked(self, address):
        return [name for name, given in self.installed if address in dict(given)]

    def ask(self, query, kind="A", by=dns.query.udp, at="127.0.0.1", **options):
        if not isinstance(query, dns.message.Message):
            query = dns.message.make_query(query, kind)
        return self.host.do(by, query, at, 30, self.port, **options)


@pytest.fixture
def rig():
    with Host() as host, NameServer(ZONE).serving(host) as name_server:
        rig = Rig(host, name_server)
        yield rig
        for resolver in rig.resolvers:
            resolver.close()


def values(reply):
    return [record.to_text() for rrset in reply.answer for record in rrset]


@pytest.mark.parametrize("at", ["127.0.0.1", "::1"])
@pytest.mark.parametrize(("by", "protocol"), [(dns.query.udp, 17), (dns.query.tcp, 6)])
def test_a_granted_name_is_judged_installed_and_answered(rig, at, by, protocol):
    rig.start()
    assert values(rig.ask("api.good.test", by=by, at=at, source_port=4053)) == ["198.51.100.1"]
    assert (rig.ports, rig.judged) == ([(protocol, 4053)], ["api.good.test"])
    assert rig.installed == [("api.good.test", [("198.51.100.1", 300)])]


def test_ipv6_addresses_are_installed_and_other_records_only_answered(rig):
    rig.start()
    assert values(rig.ask("api.good.test", "AAAA")) == ["2001:db8::1"]
    assert values(rig.ask("api.good.test", "TXT")) == ['"hello"']
    assert rig.installed == [("api.good.test", [("2001:db8::1", 120)])]


def test_a_cname_chain_installs_the_asked_name_with_its_shortest_ttl(rig):
    rig.start()
    assert values(rig.ask("www.good.test")) == ["edge.cdn.test.", "node.cdn.test.", "198.51.100.2"]
    assert rig.installed == [("www.good.test", [("198.51.100.2", 30)])]
    assert rig.ask("node.cdn.test").rcode() == Rcode.NXDOMAIN


def test_missing_names_and_cname_loops_install_nothing(rig):
    rig.start()
    assert rig.ask("nowhere.good.test").rcode() == Rcode.NXDOMAIN
    assert values(rig.ask("loop.good.test")) == ["loop.good.test."]
    assert rig.installed == []


def test_records_that_were_not_asked_for_are_dropped(rig):
    rig.start()
    stray = dns.rrset.from_text("bad.test.", 300, "IN", "A", "198.51.100.66")
    rig.upstream.embellish = lambda reply: reply.answer.append(stray)
    assert values(rig.ask("api.good.test")) == ["198.51.100.1"]
    assert rig.installed == [("api.good.test", [("198.51.100.1", 300)])]


@pytest.mark.parametrize(
    ("name", "judged"),
    [
        ("bad.test", ["bad.test"]),
        (r"secret\.good.test", [r"secret\046good.test"]),
        (r"\027[2J.good.test", [r"\027\0912j.good.test"]),
        ("4.3.2.1.in-addr.arpa", []),
    ],
)
def test_an_ungranted_name_never_reaches_upstream(rig, name, judged):
    rig.start()
    assert rig.ask(name).rcode() == rig.ask(name, by=dns.query.tcp).rcode() == Rcode.NXDOMAIN
    assert rig.judged == judged * 2
    assert rig.upstream.packets == rig.installed == []


def test_only_a_rebuilt_question_goes_upstream(rig):
    rig.start()
    query = dns.message.make_query(
        "ApI.gOoD.test", "A", options=[dns.edns.GenericOption(65001, b"smuggled")]
    )
    query.additional.append(dns.rrset.from_text("smuggled.", 1, "IN", "TXT", "smuggled"))
    assert rig.ask(query).question[0].name.to_text() == "ApI.gOoD.test."
    (packet,) = rig.upstream.packets
    assert b"smuggled" not in packet
    assert b"\x03api\x04good\x04test\x00" in packet


def test_odd_types_opcodes_and_second_questions_stay_here(rig):
    rig.start()
    two = dns.message.make_query("api.good.test", "A")
    two.question += dns.message.make_query("bad.test", "A").question
    status = dns.message.make_query("api.good.test", "A")
    status.set_opcode(dns.opcode.STATUS)
    assert rig.ask(two).rcode() == Rcode.FORMERR
    assert rig.ask(status).rcode() == rig.ask("api.good.test", "TYPE4242").rcode() == Rcode.NOTIMP
    assert rig.upstream.packets == []


def test_a_large_answer_is_fetched_and_served_over_tcp(rig):
    rig.start()
    assert rig.ask("many.good.test").flags & dns.flags.TC
    assert len(values(rig.ask("many.good.test", by=dns.query.tcp))) == 150
    assert len(rig.installed[-1][1]) == 150


def test_the_hosts_file_answers_where_no_server_does(rig):
    rig.start(hosts="10.0.0.7 DB.good.test api.good.test # the database\nfd00::7 db.good.test\n")
    assert values(rig.ask("db.good.test", "AAAA")) == ["fd00::7"]
    assert values(rig.ask("api.good.test")) == ["198.51.100.1"]


def test_only_an_address_that_was_given_out_is_looked_up_in_reverse(rig):
    rig.start()
    reverse = "1.100.51.198.in-addr.arpa"
    assert rig.ask(reverse, "PTR").rcode() == Rcode.NXDOMAIN
    assert rig.upstream.packets == []
    rig.ask("api.good.test")
    assert values(rig.ask(reverse, "PTR")) == ["api.good.test."]
    assert rig.judged == ["api.good.test"]


@pytest.mark.parametrize("trusted", [True, False])
def test_a_servers_word_on_dnssec_is_passed_on_only_with_trust_ad(rig, trusted):
    def validate(reply):
        reply.flags |= dns.flags.AD

    rig.upstream.embellish = validate
    rig.start(f"nameserver {NAME_SERVER}\n" + "options trust-ad" * trusted)
    assert bool(rig.ask("api.good.test").flags & dns.flags.AD) == trusted


def test_a_resolver_takes_the_port_that_it_is_given_if_that_is_free(rig):
    first = rig.start()
    assert rig.start(port=first.port).port != first.port
    first.close()
    assert rig.start(port=first.port).port == first.port


def test_search_guesses_for_a_granted_name_are_not_judged(rig):
    rig.start(f"search corp.lan\nnameserver {NAME_SERVER}\n")
    assert rig.ask("api.good.test.corp.lan").rcode() == Rcode.NXDOMAIN
    assert rig.ask("bad.test.corp.lan").rcode() == Rcode.NXDOMAIN
    assert rig.judged == ["bad.test.corp.lan"]
    assert rig.upstream.packets == []


def test_dead_and_silent_servers_are_passed_over(rig, monkeypatch):
    monkeypatch.setattr(upstream, "HEAD_START", 0.1)
    rig.host.socket(socket.AF_INET, socket.SOCK_DGRAM).bind(("127.0.0.55", 53))
    rig.start(f"nameserver 127.0.0.54\nnameserver 127.0.0.55\nnameserver {NAME_SERVER}\n")
    assert values(rig.ask("api.good.test")) == ["198.51.100.1"]
    rig.start("nameserver 127.0.0.54\n")
    assert rig.ask("api.good.test").rcode() == Rcode.SERVFAIL


def test_questions_to_a_silent_server_hold_up_none_to_another(rig, monkeypatch):
    monkeypatch.setattr(lanes, "WORKERS", 2)
    silent = rig.host.socket(socket.AF_INET, socket.SOCK_DGRAM)
    silent.bind(("127.0.0.55", 53))
    rig.start(f"nameserver 127.0.0.55\nnameserver {NAME_SERVER}\noptions timeout:30\n")
    rig.server, sender = "127.0.0.55", rig.host.socket(socket.AF_INET, socket.SOCK_DGRAM)
    for _ in range(2):
        query = dns.message.make_query("api.good.test", "A")
        sender.sendto(query.to_wire(), ("127.0.0.1", rig.port))
    waiting = [silent.recvfrom(512) for _ in range(2)]
    rig.server = NAME_SERVER
    assert values(rig.ask("www.good.test"))[-1] == "198.51.100.2"
    for packet, resolver in waiting:
        silent.sendto(rig.upstream.reply(packet, 512), resolver)
        assert values(dns.message.from_wire(sender.recv(512))) == ["198.51.100.1"]


def test_no_address_is_given_out_unless_it_was_installed(rig):
    failed = threading.Event()

    def refuse(answer, short_names):
        failed.set()
        raise OSError("the map is full")

    rig.install = refuse
    rig.start()
    with pytest.raises(EOFError):
        rig.ask("api.good.test", by=dns.query.tcp)
    assert failed.is_set()


def test_garbage_and_slow_clients_keep_nobody_out(rig, caplog, monkeypatch):
    monkeypatch.setattr(dns_server, "MAX_CONNECTIONS", 32)
    rig.start()
    chance, good = random.Random(1), dns.message.make_query("bad.test", "A", use_edns=0).to_wire()
    datagrams = rig.host.socket(socket.AF_INET, socket.SOCK_DGRAM)
    for _ in range(10):
        for _ in range(50):
            packet = bytearray(good)
            for _ in range(3):
                packet[chance.randrange(len(packet))] = chance.randrange(256)
            datagrams.sendto(chance.choice([packet, packet[:9], b""]), ("127.0.0.1", rig.port))
        assert values(rig.ask("api.good.test")) == ["198.51.100.1"]
    slow = [rig.host.socket() for _ in range(3 * dns_server.MAX_CONNECTIONS)]
    for sock in slow:
        sock.connect(("127.0.0.1", rig.port))
        sock.send(b"\x00\x40half")
    assert values(rig.ask("api.good.test", by=dns.query.tcp)) == ["198.51.100.1"]
    with contextlib.suppress(ConnectionResetError):
        assert slow[0].recv(1) == b""
    threads = [thread for thread in threading.enumerate() if thread.name.startswith("resolver")]
    assert len(threads) <= 1 + lanes.WORKERS + 2 * dns_server.MAX_CONNECTIONS
    assert rig.upstream.names == {"api.good.test"}
    assert caplog.text == ""


def test_closing_leaves_no_thread_or_descriptor(rig):
    threads, descriptors = set(threading.enumerate()), set(os.listdir("/proc/self/fd"))
    resolver = rig.start()
    rig.ask("bad.test")
    rig.ask("bad.test", by=dns.query.tcp)
    resolver.close()
    for thread in set(threading.enumerate()) - threads:
        thread.join()
    assert set(os.listdir("/proc/self/fd")) <= descriptors
