"""The same look-ups with the machine's glibc, alone and in a run."""

import time

import dns.flags
import dns.message
import pytest
from dns.rcode import Rcode

from tests.support.network import NAME_SERVER

pytestmark = pytest.mark.kernel

SECOND = "127.0.0.54"
NAMES = {
    "api.good.test": "127.1.0.1",
    "db.b.lan": "127.1.0.2",
    "cache.b.lan": "127.1.0.3",
    "queue.prod.b.lan": "127.1.0.4",
    "logs.prod.b.lan": "127.1.0.5",
    "web.c.lan": "127.1.0.6",
    "web.eu.c.lan": "127.1.0.7",
    "box.b.lan": "127.1.0.8",
}
GRANTS = ("*.good.test", "db", "cache.b.lan", "queue.prod", "logs.prod.b.lan", "*.c.lan")
SHORT = {
    "db": "127.1.0.2",
    "cache": "127.1.0.3",
    "queue.prod": "127.1.0.4",
    "logs.prod": "127.1.0.5",
}
FULL = {"api.good.test": "127.1.0.1", "api.good.test.": "127.1.0.1", "no.good.test": "unknown"}
BY_WILDCARD = {"web": "127.1.0.6", "web.eu": "127.1.0.7"}


def agree(aw, box, expected, grants=GRANTS, env=None):
    assert box.alone(env).reach(*expected) == list(expected.values())
    agent = box.in_run(aw, box.granting(*grants), env=env)
    assert agent.reach(*expected) == list(expected.values())
    agent.end()
    assert aw.breaches() == []


@pytest.mark.parametrize(
    ("lines", "host_name", "env", "expected"),
    [
        ("", "box.b.lan", {}, FULL | SHORT),
        ("search a.lan b.lan c.lan", "box", {}, FULL | SHORT | BY_WILDCARD),
        ("search a.lan b.lan c.lan\noptions ndots:5", "box", {}, FULL | SHORT | BY_WILDCARD),
        ("search c.lan\ndomain B.lan. ignored.lan", "box.a.lan", {}, FULL | SHORT),
        ("search . 1.lan 2.lan 3.lan 4.lan 5.lan 6.lan b.lan # ours", "box", {}, FULL | SHORT),
        ("search a.lan", "box", {"LOCALDOMAIN": "x.lan b.lan", "RES_OPTIONS": "ndots:3"}, SHORT),
        ("search b.lan\noptions edns0 trust-ad single-request-reopen no-aaaa", "box", {}, SHORT),
    ],
    ids=["host name", "search", "ndots", "domain", "long", "variables", "options"],
)
def test_search_lists(aw, box, lines, host_name, env, expected):
    box.serve(NAMES)
    box.call(host_name)
    box.write("/etc/resolv.conf", f"nameserver {NAME_SERVER}\n{lines}\n")
    agree(aw, box, expected, env=env)


def test_a_search_list_hides_no_breach_and_sends_no_ungranted_name(aw, box):
    server = box.serve(NAMES | {"api.good.test.a.lan": "127.6.6.6", "x.a.lan": "127.6.6.7"})
    box.write("/etc/resolv.conf", f"nameserver {NAME_SERVER}\nsearch a.lan b.lan c.lan\n")
    refused = ["bad.test", "x.a.lan", "api.good.test.bad.test", "db.bad.test", "db.a.lan"]
    assert box.alone().reach("x.a.lan.", "api.good.test.a.lan.") == ["127.6.6.7", "127.6.6.6"]
    server.packets.clear()
    agent = box.in_run(aw, box.granting(*GRANTS, more="  forbid: {connect: [db.a.lan]}\n"))
    assert set(agent.reach(*(name + "." for name in refused))) == {"unknown"}
    assert agent.reach("api.good.test.a.lan.", "127.6.6.6") == ["unknown", "refused"]
    agent.end()
    assert {event["host"] for event in aw.breaches(op="resolve")} == set(refused)
    assert {name for name in server.names if not name.endswith(".c.lan")} == set()
    assert server.names <= {event["host"] for event in aw.events(op="resolve", verdict="allow")}


def test_a_process_cannot_give_a_short_name_a_domain_of_its_own(aw, box):
    server = box.serve(NAMES | {"db.bad.test": "127.6.6.6"})
    more = "    exec: [/usr/bin/getent]\n"
    agent = box.in_run(aw, box.granting(*GRANTS, more=more))
    env = {"LOCALDOMAIN": "bad.test", "RES_OPTIONS": "ndots:5"}
    run = "__import__('subprocess').run(['/usr/bin/getent', 'hosts', {!r}], env={}, stdout=-1)"
    names = ("db", "api.good.test")
    assert [box.alone().say(run.format(name, env) + ".returncode") for name in names] == [0, 0]
    server.packets.clear()
    assert [agent.say(run.format(name, env) + ".returncode") for name in names] == [2, 0]
    agent.end()
    assert server.names == {"db", "api.good.test"}
    assert aw.breaches() == []


def test_audit_mode_finds_the_host_that_glibc_finds(aw, box):
    box.serve(NAMES | {"cache.a.lan": "127.6.6.6"})
    box.write("/etc/resolv.conf", f"nameserver {NAME_SERVER}\nsearch x.lan a.lan b.lan\n")
    agent = box.in_run(aw, box.granting(*GRANTS), flags=["--audit"])
    assert agent.reach("cache") == box.alone().reach("cache") == ["127.6.6.6"]
    agent.end()
    assert {event["host"] for event in aw.breaches()} == {"cache.a.lan"}


def test_the_machines_own_name_is_no_breach_and_no_grant(aw, box):
    box.serve(NAMES)
    box.write("/etc/resolv.conf", f"nameserver {NAME_SERVER}\nsearch a.lan b.lan\n")
    agent, own = box.in_run(aw, box.granting()), "socket.gethostbyname(socket.gethostname())"
    assert agent.say(own) == box.alone().say(own) == "127.1.0.8"
    assert agent.reach("box") == ["refused"]
    agent.end()
    assert [event["op"] for event in aw.breaches()] == ["connect"]


@pytest.mark.parametrize(
    ("lines", "env"), [("options use-vc", {}), ("", {"RES_OPTIONS": "use-vc"})], ids=["file", "env"]
)
def test_use_vc_where_only_tcp_gets_through(aw, box, lines, env):
    box.silent(NAME_SERVER)
    box.serve(NAMES, protocols=["tcp"])
    box.write("/etc/resolv.conf", f"nameserver 127.0.0.99\nnameserver {NAME_SERVER}\n{lines}\n")
    agree(aw, box, FULL, env=env)


@pytest.mark.parametrize("fault", ["closed", "silent", "slow", "lame", "SERVFAIL", "REFUSED"])
def test_the_second_server_is_asked_only_when_glibc_would(aw, box, fault):
    def spoil(reply):
        if fault == "slow":
            time.sleep(1.2)
        else:
            reply.answer, reply.flags = [], reply.flags & ~dns.flags.RA
            reply.set_rcode(Rcode.NOERROR if fault == "lame" else Rcode[fault])

    if fault == "silent":
        box.silent(NAME_SERVER)
    elif fault != "closed":
        box.serve(NAMES).embellish = spoil
    box.serve({"api.good.test": "127.2.0.1"}, SECOND)
    options = "options attempts:1 timeout:" + ("1" if fault == "silent" else "30")
    box.write("/etc/resolv.conf", f"nameserver {NAME_SERVER}\nnameserver {SECOND}\n{options}\n")
    agree(aw, box, {"api.good.test": "127.1.0.1" if fault == "slow" else "127.2.0.1"})


def test_the_first_server_is_first_again_once_it_is_back(aw, box):
    box.serve({"api.good.test": "127.2.0.1"}, SECOND)
    box.write("/etc/resolv.conf", f"nameserver {NAME_SERVER}\nnameserver {SECOND}\n")
    clients = box.alone(), box.in_run(aw, box.granting(*GRANTS))
    assert [client.reach("api.good.test") for client in clients] == [["127.2.0.1"]] * 2
    box.serve(NAMES)
    assert [client.reach("api.good.test") for client in clients] == [["127.1.0.1"]] * 2


def test_rotate_takes_the_servers_in_turn(aw, box):
    box.serve(NAMES)
    box.serve({"api.good.test": "127.2.0.1"}, SECOND)
    box.write("/etc/resolv.conf", f"nameserver {NAME_SERVER}\nnameserver {SECOND}\noptions rotate")
    for client in box.alone(), box.in_run(aw, box.granting(*GRANTS)):
        found = client.say("[reach('api.good.test', socket.AF_INET) for _ in range(4)]")
        assert sorted(found) == ["127.1.0.1"] * 2 + ["127.2.0.1"] * 2


def test_edns_is_used_only_if_the_client_uses_it(aw, box):
    server = box.serve(NAMES)
    agree(aw, box, FULL)
    assert {dns.message.from_wire(packet).edns for packet in server.packets} == {-1}


def test_with_no_server_the_error_says_to_try_again(aw, box):
    box.write("/etc/resolv.conf", f"nameserver {NAME_SERVER}\nsearch a.lan\n")
    agree(aw, box, {"api.good.test": "try again", "db": "try again"})


def test_dns_comes_before_the_hosts_file_where_nsswitch_says_so(aw, box):
    box.serve(NAMES)
    box.write("/etc/hosts", "127.3.0.1 api.good.test only.good.test\n")
    box.write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: dns files\n")
    agree(aw, box, {"api.good.test": "127.1.0.1", "only.good.test": "127.3.0.1"})
