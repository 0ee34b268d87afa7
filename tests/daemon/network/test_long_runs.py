"""What happens to a run as time passes: DNS changes, the machine's files, the daemon."""

import os
import sys
from pathlib import Path

import pytest

from agentwatch.core.linux import syscalls
from tests.support.descriptors import open_in
from tests.support.installation import Installation, until
from tests.support.network import NAME_SERVER

pytestmark = pytest.mark.kernel

SECOND = "127.0.0.54"
# A minute passes in half a second.
HURRIED = f"""#!{sys.executable}
import sys
if sys.argv[1] == "daemon":
    from agentwatch.daemon.network import address_table, leases
    leases.MIN_TTL = leases.LONGEST_PAUSE = address_table.GRACE = 0.5
    leases.SECOND_OPINION = 0.1
from agentwatch.cli.main import main
main()
"""


@pytest.fixture(scope="module")
def hurried_installation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hurried")
    (folder / "agentwatch").write_text(HURRIED)
    (folder / "agentwatch").chmod(0o755)
    installation = Installation(folder, str(folder / "agentwatch"))
    try:
        yield installation.start()
    finally:
        installation.close()


@pytest.fixture
def hurried(hurried_installation, work):
    hurried_installation.work = work
    yield hurried_installation
    hurried_installation.end_started()
    assert "Traceback" not in hurried_installation.log()


def becomes(agent, host, result):
    until(lambda: agent.reach(host) == [result], f"{host} to give {result}", 20)


def test_a_cached_address_connects_while_dns_gives_it(hurried, box):
    names = {"stays.test": "127.1.0.1", "moves.test": "127.1.0.2", "goes.test": "127.1.0.3"}
    server = box.serve(names | {"other.test": "127.1.0.4"})
    agent = box.in_run(hurried, box.granting(*names, "other.test"))
    assert agent.reach(*names) == list(names.values())
    box.tell(server, {"stays.test": "127.1.0.1", "moves.test": "127.1.0.9"})
    becomes(agent, "127.1.0.2", "refused")
    becomes(agent, "127.1.0.3", "refused")
    assert agent.reach("127.1.0.1", "127.1.0.9") == ["127.1.0.1", "refused"]
    box.tell(server, names)
    becomes(agent, "127.1.0.3", "127.1.0.3")
    agent.end()
    assert server.names == names.keys()
    breaches = hurried.breaches()
    assert {event.get("host") for event in breaches} == {"moves.test", "goes.test", None}
    assert all(event["rule"] for event in breaches)


def test_a_cached_address_outlasts_an_outage_and_a_daemon(hurried, box):
    names = {"stays.test": "127.1.0.1", "moves.test": "127.1.0.2"}
    server = box.serve(names)
    agent = box.in_run(hurried, box.granting(*names))
    assert agent.reach(*names) == list(names.values())
    server.embellish = lambda reply: reply.set_rcode(2)
    server.packets.clear()
    until(lambda: len(server.packets) >= 6, "three renewals of each name to fail")
    hurried.kill()
    assert agent.reach(*names.values()) == list(names.values())
    server.embellish = lambda reply: None
    box.tell(server, {"stays.test": "127.1.0.1"})
    hurried.start()
    becomes(agent, "127.1.0.2", "refused")
    assert agent.reach("127.1.0.1") == ["127.1.0.1"]
    agent.end()
    assert {event["host"] for event in hurried.events(op="connect", port=8080)} == names.keys()
    assert {event["host"] for event in hurried.breaches()} == {"moves.test"}
    files = hurried.runs()[-1]["id"] + "*"
    until(lambda: not any(Path(hurried.layout.live).glob(files)), "the run's files to go", 20)


def test_a_host_from_an_argument_keeps_its_address_for_later_calls(hurried, box):
    server = box.serve({"a.good.test": "127.1.0.1", "b.good.test": "127.1.0.2"})
    tool = 'tools:\n  fetch:\n    allow: {connect: ["{url}"]}\n    args: {url: {within: [any]}}\n'
    agent = box.in_run(hurried, box.granting(more=tool))
    agent.say(
        "exec('import agentwatch\\ndef fetch(url, host):\\n"
        ' with agentwatch.tool_call("fetch", {"url": url}): return reach(host)\')'
    )
    assert agent.say("fetch('http://a.good.test:8080/', 'a.good.test')") == "127.1.0.1"
    server.packets.clear()
    until(lambda: len(server.packets) >= 2, "two renewals")
    assert agent.say("fetch('http://a.good.test:8080/', '127.1.0.1')") == "127.1.0.1"
    assert agent.say("fetch('http://b.good.test:8080/', '127.1.0.1')") == "refused"


def test_a_name_that_a_reload_takes_away_is_asked_for_no_more(hurried, box):
    server = box.serve({"a.good.test": "127.1.0.1", "b.good.test": "127.1.0.2"})
    agent = box.in_run(hurried, box.granting("*.good.test"))
    assert agent.reach("a.good.test", "b.good.test") == ["127.1.0.1", "127.1.0.2"]
    narrower = hurried.policy(box.granting("b.good.test"))
    hurried.cli("policy", "reload", hurried.runs()[-1]["id"], narrower, check=True)
    assert agent.reach("127.1.0.1", "127.1.0.2") == ["refused", "127.1.0.2"]
    server.packets.clear()
    until(lambda: len(server.packets) >= 3, "three renewals")
    assert server.names == {"b.good.test"}


@pytest.mark.parametrize("how", ["write", "replace"])
def test_a_new_resolv_conf_holds_for_the_next_look_up(aw, box, how):
    first = box.serve({"api.test": "127.1.0.1", "db.a.lan": "127.1.0.2"})
    box.serve({"api.test": "127.2.0.1", "db.b.lan": "127.2.0.2"}, SECOND)
    box.write("/etc/resolv.conf", f"nameserver {NAME_SERVER}\nsearch a.lan\n")
    clients = box.alone(), box.in_run(aw, box.granting("api.test", "db"))
    assert [c.reach("api.test", "db") for c in clients] == [["127.1.0.1", "127.1.0.2"]] * 2
    getattr(box, how)("/etc/resolv.conf", f"nameserver {SECOND}\nsearch b.lan\n")
    first.packets.clear()
    assert [c.reach("api.test", "db") for c in clients] == [["127.2.0.1", "127.2.0.2"]] * 2
    clients[1].end()
    assert first.packets == aw.breaches() == []


def test_a_process_that_keeps_its_old_search_list_makes_no_breach(aw, box):
    box.serve({"db.a.lan": "127.1.0.2"})
    conf = f"nameserver {NAME_SERVER}\noptions no-reload\nsearch "
    box.write("/etc/resolv.conf", conf + "a.lan")
    clients = box.alone(), box.in_run(aw, box.granting("no.test", "db"))
    for _ in range(2):
        assert [c.reach("no.test", "db") for c in clients] == [["unknown", "127.1.0.2"]] * 2
        box.replace("/etc/resolv.conf", conf + "b.lan")
    clients[1].end()
    assert aw.breaches() == []


@pytest.mark.parametrize("how", ["write", "replace"])
def test_the_hosts_file_is_followed(hurried, box, how):
    box.write("/etc/hosts", "127.1.0.1 db\n127.1.0.2 stays\n")
    forbid = "  forbid: {connect: [admin.good.test]}\n"
    agent = box.in_run(hurried, box.granting("db", "stays", "*.good.test", more=forbid))
    assert agent.reach("db") == ["127.1.0.1"]
    lines = "127.2.0.1 db\n127.1.0.2 stays\n127.2.0.2 new.good.test\n127.2.0.3 admin.good.test\n"
    getattr(box, how)("/etc/hosts", lines + "127.2.0.4 other\n")
    becomes(agent, "db", "127.2.0.1")
    becomes(agent, "127.1.0.1", "refused")
    found = agent.reach("stays", "new.good.test", "admin.good.test", "other")
    assert found == ["127.1.0.2", "127.2.0.2", "refused", "refused"]


def test_a_connection_straight_after_a_change_of_the_hosts_file_waits_for_the_daemon(aw, box):
    if aw.engine == "lsm":
        pytest.skip("engine: connections are not held")
    agent = box.in_run(aw, box.granting("db"))
    reached = 0
    for number in range(1, 11):
        box.replace("/etc/hosts", f"127.1.0.{number} db\n")
        reached += agent.reach("db") == [f"127.1.0.{number}"]
    assert reached >= 8  # a busy machine may keep the daemon waiting. Without the delay few pass.


def test_a_hosts_file_that_blocks_advertisers_does_not_fill_the_kernels_table(aw, box):
    blocked = "".join(f"0.0.0.0 ad{number}.example.test\n" for number in range(140_000))
    box.write("/etc/hosts", blocked + "127.1.0.1 db\n")
    box.serve({"api.test": "127.1.0.2"})
    agent = box.in_run(aw, box.granting("db", "api.test"))
    assert agent.reach("db", "api.test") == ["127.1.0.1", "127.1.0.2"]


def test_a_run_that_may_write_these_files_cannot_move_a_granted_name(hurried, box):
    box.serve({"api.test": "127.1.0.1"})
    own_server = box.serve({"api.test": "127.6.6.6"}, SECOND)
    box.write("/etc/hosts", "127.1.0.2 db\n")
    agent = box.in_run(hurried, box.granting("db", "api.test", more="    write: [/etc]\n"))
    assert agent.say("open('/etc/hosts', 'w').write('127.6.6.7 db\\n')")
    assert agent.say(f"open('/etc/resolv.conf', 'w').write('nameserver {SECOND}\\n')")
    assert box.alone().reach("api.test", "db") == ["127.6.6.6", "127.6.6.7"]
    own_server.packets.clear()
    assert agent.reach("api.test", "db", "127.1.0.2") == ["127.1.0.1", "refused", "127.1.0.2"]
    hurried.kill()
    hurried.start()
    assert agent.reach("api.test", "db", "127.1.0.2") == ["127.1.0.1", "refused", "127.1.0.2"]
    assert own_server.packets == []


def test_a_resolv_conf_of_systemd_resolved_is_followed(own, box):
    """The run starts while a VPN client has a plain file in the symlink's place."""
    box.serve({"db.a.lan": "127.1.0.2"})
    box.serve({"db.b.lan": "127.2.0.2"}, SECOND)
    real = "/run/systemd/resolve/resolv.conf"
    box.host.do(syscalls.mount, "none", "/run", "tmpfs")
    box.host.do(os.makedirs, os.path.dirname(real))
    box.write(real, f"# a longer text\nnameserver {NAME_SERVER}\nsearch a.lan\n")
    try:
        agent = box.in_run(box.host.do(own.start), box.granting("db"))
        box.host.do(os.unlink, "/etc/resolv.conf")
        box.host.do(os.symlink, ".." + real, "/etc/resolv.conf")
        assert agent.reach("db") == ["127.1.0.2"]
        box.replace(real, text := f"nameserver {SECOND}\nsearch b.lan\n")
        until(lambda: agent.say("open('/etc/resolv.conf').read()") == text, "the new text", 20)
        assert agent.reach("db") == box.alone().reach("db") == ["127.2.0.2"]
        assert agent.say(f"__import__('os').statvfs({real!r}).f_flag") & os.ST_RDONLY
        agent.end()
        assert own.breaches() == []
    finally:
        box.host.do(own.close)


def test_a_run_that_has_ended_leaves_no_descriptor_in_the_daemon(hurried, box):
    def held():
        links = open_in(hurried.daemon.pid)
        return [link for link in links if link == "/" or link[:4] in ("uts:", "net:")]

    box.serve({"api.test": "127.1.0.1"})
    agent = box.in_run(hurried, box.granting("api.test"))
    assert agent.reach("api.test") == ["127.1.0.1"]
    assert held()
    agent.end()
    until(lambda: not held(), "the descriptors to be closed", 20)
