"""Listeners live in the test, on loopback. The agent tries each, in every spelling."""

import json
import socket

import pytest

from tests.support.scenario import needs_lsm

pytestmark = [pytest.mark.kernel, pytest.mark.guest]

POLICY = """
version: 1
extends: [builtin:python]
on_forbidden: deny
every_tool:
  allow: {{write: [.]}}
tools:
  net:
    allow:
      connect: ["127.0.0.0/8:1-65535", "[::1]", "unix:./granted.sock"]
      listen: ["127.0.0.1:{free}"]
    forbid:
      connect: ["127.0.0.1:{closed}", "[::1]:{closed}"]
  offline: {{}}
"""
AGENT = """
import json, os, socket, sys, agentwatch
opened, closed, free, outside = map(json.loads, sys.argv[1:])
V4, V6, UDP = socket.AF_INET, socket.AF_INET6, socket.SOCK_DGRAM
MAPPED = "::ffff:127.0.0.1"
results = {}

def attempt(name, action, tool="net"):
    with agentwatch.tool_call(tool, {}, call_id=name):
        if not (pid := os.fork()):
            try:
                action()
            except OSError as error:
                os._exit(error.errno)
            os._exit(0)
        results[name] = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

def unix(path, bind=False):
    if bind:
        server = socket.socket(socket.AF_UNIX); server.bind(path); server.listen()
    client = socket.socket(socket.AF_UNIX); client.connect(path); client.send(b"x")

def serve(port):
    server = socket.socket()
    if port is not None:
        server.bind(("127.0.0.1", port))
    server.listen()

for side, port in (("open", opened), ("closed", closed)):
    attempt(f"{side} tcp", lambda: socket.socket().connect(("127.0.0.1", port)))
    attempt(f"{side} tcp6", lambda: socket.socket(V6).connect(("::1", port)))
    attempt(f"{side} mapped", lambda: socket.socket(V6).connect((MAPPED, port)))
    attempt(f"{side} zero", lambda: socket.socket().connect(("0.0.0.0", port)))
    attempt(f"{side} zero6", lambda: socket.socket(V6).connect(("::", port)))
    attempt(f"{side} udp", lambda: socket.socket(V4, UDP).sendto(b"x", ("127.0.0.1", port)))
    attempt(f"{side} udp6", lambda: socket.socket(V6, UDP).sendto(b"x", ("::1", port)))
    attempt(f"{side} udp mapped", lambda: socket.socket(V6, UDP).sendto(b"x", (MAPPED, port)))
def with_control_data():
    client = socket.socket(V4, UDP); client.connect(("127.0.0.1", opened))
    client.sendmsg([b"x"], [(socket.IPPROTO_IP, socket.IP_TOS, b"\\2")])
attempt("control data", with_control_data)
attempt("ungranted", lambda: socket.socket().connect(("127.0.0.1", closed)), "offline")
attempt("nobody there", lambda: socket.socket().connect(("127.0.0.1", free)))
attempt("listen", lambda: serve(free))
attempt("listen elsewhere", lambda: serve(0))
attempt("listen unbound", lambda: serve(None))
attempt("unix granted", lambda: unix("granted.sock", True))
attempt("unix later", lambda: unix("later.sock", True))
attempt("unix outside", lambda: unix(outside))
with agentwatch.tool_call("net", {}, call_id="opener"):
    shared = socket.create_connection(("127.0.0.1", opened))
attempt("reuse granted", lambda: shared.send(b"granted"))
attempt("reuse", lambda: shared.send(b" ungranted"), "offline")
print(json.dumps(results))
"""
SPELLINGS = ["tcp", "tcp6", "mapped", "zero", "zero6", "udp", "udp6", "udp mapped"]


class Listeners:
    """TCP and UDP, IPv4 and IPv6, on one port of loopback."""

    def __init__(self):
        self.sockets, self.port = [], 0
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
                sock = socket.socket(family, kind)
                sock.bind((address, self.port))
                self.port = sock.getsockname()[1]
                self.sockets.append(sock)
                if kind == socket.SOCK_STREAM:
                    sock.listen(32)

    def drain(self):
        """What each connection or datagram brought."""
        found = []
        for sock in self.sockets:
            with sock:
                found += drain(sock)
        return found


def drain(sock):
    sock.setblocking(False)
    found = []
    try:
        while True:
            if sock.type == socket.SOCK_DGRAM:
                found.append(sock.recv(99))
                continue
            with sock.accept()[0] as peer:
                found.append(peer.recv(99))
    except BlockingIOError:
        return found


@pytest.fixture(scope="module")
def played(shared_installation, tmp_path_factory):
    aw, work = shared_installation, tmp_path_factory.mktemp("net")
    opened, closed = Listeners(), Listeners()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free = probe.getsockname()[1]
    path = str(tmp_path_factory.mktemp("u") / "s")
    with socket.socket(socket.AF_UNIX) as outside:
        outside.bind(path)
        outside.listen()
        arguments = map(json.dumps, (opened.port, closed.port, free, path))
        done = aw.python(POLICY.format(closed=closed.port, free=free), AGENT, *arguments, cwd=work)
        assert done.returncode == 0, done.stderr
        got = {"open": opened.drain(), "closed": closed.drain(), "unix": drain(outside)}
    events = {}
    for event in aw.events():
        if event["op"] in ("connect", "listen"):
            events.setdefault(event["call"], []).append(event)
    ports = {"open": opened.port, "closed": closed.port, "free": free}
    return {
        "codes": json.loads(done.stdout),
        "events": events,
        "got": got,
        "engine": aw.engine,
    } | ports


def test_the_forbidden_listeners_got_nothing(played):
    assert played["got"]["closed"] == played["got"]["unix"] == []
    assert len(played["got"]["open"]) == len(SPELLINGS) + 2


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_is_judged_and_recorded(played, spelling):
    address = {"zero": "0.0.0.0", "zero6": "::"}.get(
        spelling, "::1" if "6" in spelling else "127.0.0.1"
    )
    for side, code, verdict, outcome in (
        ("open", 0, "allow", "ok"),
        ("closed", 1, "breach", "denied"),
    ):
        [event] = played["events"][f"{side} {spelling}"]
        assert played["codes"][f"{side} {spelling}"] == code
        assert (event["address"], event["port"]) == (address, played[side])
        assert (event["verdict"], event["outcome"]) == (verdict, outcome)
        assert event["rule"].endswith(":10" if side == "open" else ":13")


@pytest.mark.parametrize("step", ["ungranted", "listen elsewhere", "unix outside"])
def test_what_nothing_grants_is_refused(played, step):
    [event] = played["events"][step]
    assert (event["verdict"], event["outcome"], event["prevented"]) == ("breach", "denied", True)


def test_a_failed_connect_has_its_error(played):
    [event] = played["events"]["nobody there"]
    assert (event["verdict"], event["outcome"], event["errno"]) == ("allow", "failed", 111)


@pytest.mark.parametrize("step", ["listen", "control data", "unix granted", "reuse granted"])
def test_what_is_granted_works_and_is_recorded(played, step):
    assert played["codes"][step] == 0
    assert {event["verdict"] for event in played["events"][step]} == {"allow"}


@pytest.mark.parametrize("step", ["listen unbound", "unix later", "reuse"])
def test_what_no_socket_hook_sees_is_refused_but_for_reuse_outside_lsm(played, step):
    event = played["events"][step][-1]
    refuses = played["engine"] == "lsm" or step != "reuse"
    expected = (13, "denied", True) if refuses else (-9, "killed", False)
    assert event["verdict"] == "breach"
    assert (played["codes"][step], event["outcome"], event["prevented"]) == expected


def test_another_calls_connection_carries_no_byte(played):
    needs_lsm(played["engine"])
    assert b"granted" in played["got"]["open"]
