"""Unix sockets that a service of the machine binds after the run has started."""

import errno
import socket

import pytest

from agentwatch.core import landlock

pytestmark = pytest.mark.kernel

POLICY = """
version: 1
extends: [builtin:python]
tools:
  client: {allow: {connect: ["unix:./db/db.sock"]}}
"""
AGENT = """
import os, socket, sys, agentwatch
print("up", flush=True)
input()
for path in sys.argv[1:]:
    with agentwatch.tool_call("client", {}, call_id=path):
        if not (pid := os.fork()):
            os._exit(socket.socket(socket.AF_UNIX).connect_ex(path))
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""
PATHS = ["db/db.sock", "other/docker.sock", "db/alias.sock"]


@pytest.fixture
def listen(work):
    opened = []
    for folder in ("db", "other"):
        (work / folder).mkdir()
    (work / "db/alias.sock").symlink_to("../other/docker.sock")

    def listen(name):
        (work / name).unlink(missing_ok=True)
        opened.append(server := socket.socket(socket.AF_UNIX))
        server.bind(str(work / name))
        server.listen()
        server.setblocking(False)
        return server

    yield listen
    for server in opened:
        server.close()


def callers(server):
    count = 0
    while True:
        try:
            server.accept()[0].close()
        except BlockingIOError:
            return count
        count += 1


def start(aw, *flags):
    run = aw.spawn_python(POLICY, AGENT, *PATHS, flags=flags)
    assert run.stdout.readline() == "up\n"
    return run


@pytest.mark.guest
def test_a_restarted_server_is_reached_and_an_ungranted_one_is_not(aw, work, listen):
    listen(PATHS[0])
    run = start(aw)
    granted, other = listen(PATHS[0]), listen(PATHS[1])
    out, err = run.communicate("\n")
    assert run.returncode == 0, err
    codes = [int(code) for code in out.split()]
    assert (codes[0], callers(granted)) == (0, 1)

    assert set(codes[1:]) <= {errno.EACCES, errno.EPERM}
    assert callers(other) == 0
    found = [(e["call"], e["path"], e["prevented"]) for e in aw.events(verdict="breach")]
    assert found == [(call, str(work / PATHS[1]), True) for call in PATHS[1:]]


def test_in_audit_mode_both_are_reached(aw, listen):
    run = start(aw, "--audit")
    granted, other = listen(PATHS[0]), listen(PATHS[1])
    assert run.communicate("\n")[0].split() == ["0", "0", "0"]
    assert (callers(granted), callers(other)) == (1, 2)


def test_a_reload_grants_a_socket_or_says_that_it_cannot(aw, listen):
    run = start(aw)
    other = listen(PATHS[1])
    aw.cli("policy", "reload", "last", aw.policy(POLICY.replace("db.sock", "*.db")), check=True)
    wider = aw.cli("policy", "reload", "last", aw.policy(POLICY.replace("db/db", "other/docker")))
    run.communicate("\n")
    if aw.engine != "lsm" and landlock.abi() >= landlock.SOCKETS_ABI:
        assert (wider.returncode, callers(other)) == (1, 0)
        assert "other/docker.sock, which Landlock has refused" in wider.stdout + wider.stderr
    else:
        assert (wider.returncode, callers(other)) == (0, 2)
