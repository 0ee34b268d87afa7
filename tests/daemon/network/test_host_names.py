"""Host names and the machine's own addresses, end to end, on a network of two hosts."""

import socket
from types import SimpleNamespace

import pytest

from tests.support.installation import until
from tests.support.network import NAME_SERVER, Host, NameServer

pytestmark = pytest.mark.kernel

ZONE = """
api.good.test.   300 A     10.1.0.2
six.good.test.   300 AAAA  fd01::2
www.good.test.     0 CNAME edge.cdn.test.
edge.cdn.test.   300 A     10.1.0.3
two.good.test.   300 A     10.1.0.2
two.good.test.   300 AAAA  fd01::2
admin.good.test. 300 A     10.1.0.4
bad.test.        300 A     10.1.0.4
"""
POLICY = """
version: 1
extends: [builtin:python]
on_forbidden: deny
orchestrator:
  allow: {connect: ["*.good.test:8080", "printer:8080"]}
  forbid: {connect: [admin.good.test]}
tools:
  fetch: {allow: {connect: ["bad.test:8080"]}}
"""
REACH = """
import socket, sys
def reach(host, port=8080):
    try:
        return socket.create_connection((host, port), 60).getpeername()[0]
    except socket.gaierror:
        return "unknown"
    except PermissionError:
        return "refused"
"""


@pytest.fixture
def net(aw, tmp_path):
    (tmp_path / "resolv.conf").write_text(
        f"nameserver {NAME_SERVER}\nsearch corp.lan\noptions ndots:5 timeout:30\n"
    )
    (tmp_path / "hosts").write_text("127.0.0.1 localhost\n10.1.0.5 printer\n")
    (tmp_path / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
    with Host() as here, Host() as there, NameServer(ZONE).serving(here) as upstream:
        here.cable(there)
        for host, numbers in ((here, [1]), (there, [2, 3, 4, 5])):
            for number in numbers:
                host.address("add", f"10.1.0.{number}", "eth0", prefixlen=24)
            host.address("add", f"fd01::{numbers[0]}", "eth0", prefixlen=64)
        for name in ("resolv.conf", "hosts", "nsswitch.conf"):
            here.replace("/etc/" + name, tmp_path / name)
        for address, port in (("0.0.0.0", 8080), ("::", 8080), ("0.0.0.0", 9090)):
            there.listen(address, port)

        def say(code, policy=POLICY, **options):
            result = here.do(aw.python, policy, REACH + code, **options)
            assert result.returncode == 0, result.stderr
            return result.stdout.split()

        yield SimpleNamespace(here=here, upstream=upstream, say=say)


@pytest.mark.parametrize(
    "env",
    [pytest.param({}, marks=pytest.mark.guest), {"RES_OPTIONS": "use-vc"}],
    ids=["udp", "tcp"],
)
def test_granted_names_connect_and_events_carry_the_name_asked_for(aw, net, env):
    names = {
        "api.good.test": "10.1.0.2",
        "six.good.test": "fd01::2",
        "www.good.test": "10.1.0.3",
        "printer": "10.1.0.5",
    }
    assert net.say(f"print(*map(reach, {list(names)}))", env=env) == list(names.values())
    assert {e["host"]: e["address"] for e in aw.events(op="connect", port=8080)} == names
    assert net.upstream.names == names.keys() - {"printer"}
    assert aw.breaches() == []


def test_ungranted_and_forbidden_names_never_reach_upstream(aw, net):
    code = "print(reach('bad.test'), reach('admin.good.test'), reach('edge.cdn.test'))"
    assert net.say(code) == ["unknown"] * 3
    assert net.upstream.packets == []
    refused = {e["host"] for e in aw.breaches(op="resolve", outcome="denied", prevented=True)}
    assert {"bad.test", "admin.good.test", "edge.cdn.test"} <= refused
    assert net.say(code, flags=["--audit"]) == ["10.1.0.4", "10.1.0.4", "10.1.0.3"]
    assert aw.breaches(op="resolve", host="bad.test", outcome="ok")


def test_a_name_grants_its_address_only_once_resolved_and_only_on_its_port(net):
    code = "print(reach('10.1.0.2'), reach('api.good.test', 9090), reach('10.1.0.2'))"
    assert net.say(code) == ["refused", "refused", "10.1.0.2"]


def test_sorting_the_addresses_of_a_granted_name_is_no_breach(aw, net):
    """glibc connects a UDP socket to each, on port 0 if none was given, and sends nothing."""
    code = "print(*sorted({a[4][0] for a in socket.getaddrinfo('two.good.test.', None)}))"
    assert net.say(code) == ["10.1.0.2", "fd01::2"]
    assert aw.breaches() == []


def test_a_tools_name_is_not_the_orchestrators(aw, net):
    code = (
        "import agentwatch\n"
        "with agentwatch.tool_call('fetch', {}):\n"
        "    print(reach('bad.test'), reach('api.good.test'))\n"
        "print(reach('10.1.0.4'))"
    )
    assert net.say(code) == ["10.1.0.4", "unknown", "refused"]
    assert {e["tool"] for e in aw.events(op="resolve")} == {"fetch"}


@pytest.mark.parametrize("server", ["10.1.0.2", "fd01::2"])
def test_a_client_that_picks_its_own_server_is_redirected(net, server):
    family = socket.AF_INET6 if ":" in server else socket.AF_INET
    query = b"\0\7\1\0\0\1\0\0\0\0\0\0\3api\4good\4test\0\0\1\0\1"
    code = (
        f"s = socket.socket({family:d}, socket.SOCK_DGRAM); s.settimeout(60)\n"
        f"s.sendto({query}, ('{server}', 53)); reply, sender = s.recvfrom(512)\n"
        "print(socket.inet_ntoa(reply[-4:]), *sender[:2])"
    )
    assert net.say(code) == ["10.1.0.2", server, "53"]
    assert net.upstream.names == {"api.good.test"}


def test_self_follows_the_machines_addresses(aw, net):
    policy = "version: 1\nextends: [builtin:python]\norchestrator: {allow: {connect: [self]}}\n"
    net.here.listen("0.0.0.0", 8080)
    source = REACH + "for line in sys.stdin: print(reach(line.strip()), flush=True)"
    agent = net.here.do(aw.spawn_python, policy, source)

    def reach(address):
        print(address, file=agent.stdin, flush=True)
        return agent.stdout.readline().strip()

    assert (reach("10.1.0.1"), reach("10.1.0.2")) == ("10.1.0.1", "refused")
    net.here.address("add", "10.1.0.2", prefixlen=32)
    until(lambda: reach("10.1.0.2") == "10.1.0.2", "the new address to count as self")
    net.here.address("del", "10.1.0.2", prefixlen=32)
    until(lambda: reach("10.1.0.2") == "refused", "the old address to count no longer")
    agent.communicate()
