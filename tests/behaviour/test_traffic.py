"""The kernel's counts of bytes, held against those of the other end."""

import json
import socket
from types import SimpleNamespace

import pytest

from tests.support.installation import until
from tests.support.listeners import Listener

pytestmark = [pytest.mark.kernel, pytest.mark.guest]

AGENT = """
import http.client, json, os, signal, socket, sys, threading, agentwatch
places = {name: tuple(place) for name, place in json.loads(sys.argv[1]).items()}

def call(name):
    return agentwatch.tool_call("net", {}, call_id=name)

def post(connection, size):
    connection.request("POST", "/", b"x" * size)
    connection.getresponse().read()

for name in ("tcp4", "tcp6"):
    with call(name):
        for size in (1, 300_000):
            connection = http.client.HTTPConnection(*places[name])
            post(connection, size)
            connection.close()
with call("mapped"), socket.socket(socket.AF_INET6) as sock:
    sock.connect(("::ffff:127.0.0.1", places["mapped"][1]))
    sock.sendall(b"m" * 77)
with call("udp4"), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
    for size in (0, 10, 60_000):
        sock.sendto(b"u" * size, places["udp4"])
        sock.recv(100)
with call("udp6"), socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as sock:
    sock.connect(places["udp6"])
    sock.send(b"u" * 123)
    sock.recv(100)
with call("sendfile"), socket.create_connection(places["sendfile"]) as sock:
    with open("big", "rb") as file:
        sock.sendfile(file)
with call("killed"):
    if not (child := os.fork()):
        sock = socket.create_connection(places["killed"])
        sock.sendall(b"k" * 5000)
        os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(child, 0)
with call("refused"), socket.socket() as closed, socket.socket() as sock:
    closed.bind(("127.0.0.1", 0))
    assert sock.connect_ex(closed.getsockname())
pooled = http.client.HTTPConnection(*places["pooled"])
for name, size in (("first", 1000), ("second", 20_000)):
    with call(name):
        post(pooled, size)
with call("itself"), socket.create_server(("127.0.0.1", 0)) as server:
    with socket.create_connection(server.getsockname()) as sock, server.accept()[0] as peer:
        sock.sendall(b"i" * 40)
        peer.sendall(peer.recv(100)[:4])
        sock.recv(100)
with call("open"), socket.create_server(("127.0.0.1", 0)) as server:
    held = socket.create_connection(places["open"])
    held.sendall(b"o" * 900)
    print(server.getsockname()[1], flush=True)
    with server.accept()[0] as peer:
        peer.recv(100)
        peer.sendall(b"s" * 3000)
    held.sendall(b"o" * 100)
"""


@pytest.fixture(scope="module")
def played(shared_installation, tmp_path_factory):
    aw, work = shared_installation, tmp_path_factory.mktemp("traffic")
    (work / "big").write_bytes(b"f" * 2_000_000)
    ends = {name: Listener() for name in ("tcp4", "mapped", "sendfile", "killed", "pooled", "open")}
    ends |= {"tcp6": Listener("::1", reply=b"r" * 200_000)}
    ends |= {"udp4": Listener(kind=socket.SOCK_DGRAM), "udp6": Listener("::1", socket.SOCK_DGRAM)}
    places = json.dumps({name: (end.host, end.port) for name, end in ends.items()})
    agent = aw.spawn_python(None, AGENT, places, cwd=work)
    port = int(agent.stdout.readline() or pytest.fail(agent.stderr.read()))
    meanwhile = aw.listing("destinations", "--run", "last", "--call", "open")
    with socket.create_connection(("127.0.0.1", port)) as visitor:
        visitor.sendall(b"visit")
        while visitor.recv(1 << 16):
            pass
    assert agent.wait() == 0, agent.stderr.read()
    until(lambda: not any(end.open for end in ends.values()), "the listeners")
    (run,) = aw.listing("runs", "--last", "1")
    rows = aw.listing("destinations", "--run", run["id"])

    def of(call, **fields):
        return [row for row in rows if ({"call": call} | fields).items() <= row.items()]

    yield SimpleNamespace(aw=aw, run=run["id"], ends=ends, of=of, meanwhile=meanwhile, port=port)
    aw.end_started()
    for end in ends.values():
        end.close()


@pytest.mark.parametrize(
    "name", ["tcp4", "tcp6", "mapped", "udp4", "udp6", "sendfile", "killed", "open"]
)
def test_the_counts_are_the_listeners(played, name):
    end, (row,) = played.ends[name], played.of(name, inbound=False)
    assert end.got and (row["bytes_sent"], row["bytes_received"]) == (len(end.got), end.gave)
    assert (row["tool"], row["address"], row["port"]) == ("net", end.host, end.port)
    assert row["connections"] == (end.connections or 1)
    assert row["protocol"] == ("udp" if name.startswith("udp") else "tcp")


def test_a_connection_that_is_still_open(played):
    assert [row["bytes_sent"] for row in played.meanwhile] == [900]


def test_a_pooled_connection_counts_for_each_call_that_sends_on_it(played):
    end, (first,), (second,) = played.ends["pooled"], played.of("first"), played.of("second")
    assert first["bytes_sent"] == end.got.rindex(b"POST")
    assert first["bytes_sent"] + second["bytes_sent"] == len(end.got)
    assert first["bytes_received"] == second["bytes_received"] == end.gave // 2
    assert (first["reused"], second["reused"], second["connections"]) == (0, 1, 1)


def test_what_a_server_in_the_run_gives_out(played):
    (row,) = played.of("open", inbound=True)
    assert (row["port"], row["bytes_sent"], row["bytes_received"]) == (played.port, 3000, 5)


def test_nothing_counts_twice_and_a_refused_attempt_not_at_all(played):
    (row,) = played.of("itself")
    assert (row["inbound"], row["bytes_sent"], row["bytes_received"]) == (False, 40, 4)
    assert played.of("refused") == []


def test_the_table_sums_by_host(played):
    end = played.ends["pooled"]
    chosen = "destinations", "--run", played.run, "--host", f"localhost:{end.port}"
    _, row = played.aw.cli(*chosen, check=True).stdout.splitlines()
    assert row.split() == ["127.0.0.1", str(end.port), "1", "21.2", "kB", str(end.gave), "B", "net"]
