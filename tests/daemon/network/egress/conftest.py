"""Origins in a network of their own, and a run that does what it is told."""

import contextlib
import json
import os
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from tests.daemon.network.conftest import Box
from tests.support.origins import Origins, certificate

PROGRAMS = Path(__file__).with_name("programs")
SECRET, KEY = "real-9f8e7d6c5b4a39281706f5e4", "k3y/with+odd=letters&more"
HOSTS = {
    "api.test": "127.0.1.1",
    "beside-api.test": "127.0.1.1",
    "rules.test": "127.0.1.2",
    "beside-rules.test": "127.0.1.2",
    "other.test": "127.0.1.3",
    "bad.test": "127.0.1.4",
    "down.test": "127.0.1.9",
    "six.test": "::1",
    "proxy.test": "127.0.2.1",
}
POLICY = """
    version: 1
    extends: [builtin:development]
    on_forbidden: deny
    on_ungranted: deny
    secrets:
      TOKEN:
        send_to: [https://api.test, "http://api.test", https://bad.test, https://down.test,
                  https://dual.test, https://six.test, https://far.test]
      KEY: {send_to: [https://api.test], query: key}
    everywhere:
      allow: {exec: [/], read: [/], write: [., "${tmp}"], listen: [any]}
    orchestrator:
      allow: {connect: [api.test, other.test]}
    tools:
      granted:
        allow: {connect: ["*.test"], secrets: [TOKEN, KEY]}
        forbid: {connect: [no.test]}
      plain:
        allow: {connect: [any]}
        forbid: {http: ["DELETE https://rules.test/**", "DELETE https://dns.test/**"]}
      reader:
        allow: {http: ["GET https://rules.test/docs/**"]}
      offline: {}
"""


class Agent:
    def __init__(self, process):
        self.process = process

    def __call__(self, tool, source):
        print(json.dumps([tool, textwrap.dedent(source)]), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def sh(self, tool, command):
        return self(tool, f"sh({command!r})")

    def proxy(self) -> int:
        pid = self.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        [found] = [c for c in children if Path(f"/proc/{c}/comm").read_text() == "aw-proxy\n"]
        return int(found)

    def end(self) -> str:
        return self.process.communicate()[1]


class World:
    secret, key, policy = SECRET, KEY, POLICY

    def __init__(self, folder, stack):
        (folder / "etc").mkdir()
        self.box = box = Box(folder / "etc", stack)
        self.work, self.roots = folder / "work", folder / "roots.pem"
        shutil.copytree(PROGRAMS, self.work)
        lines = [f"{address} {name}\n" for name, address in HOSTS.items()]
        lines += ["127.0.0.1 localhost\n127.0.1.9 dual.test\n127.0.1.1 dual.test\n"]
        box.replace("/etc/hosts", "".join(lines))
        box.replace("/etc/host.conf", "multi on\n")
        self.names = box.serve({"dns.test": "127.0.1.5"})
        self.origins = origins = Origins(box.host, folder)
        stack.callback(origins.close)
        good = certificate(self.roots, [*HOSTS, "dual.test", "dns.test", "far.test", "only.test"])
        for address in ("127.0.1.1", "127.0.1.2", "127.0.1.3", "127.0.1.5", "::1"):
            origins.serve(address, 443, good)
            origins.serve(address, 80)
        origins.serve("127.0.1.4", 443, certificate(folder / "bad.pem", ["bad.test"]))
        origins.serve_proxy("127.0.2.1", 3128)
        origins.serve_proxy("127.0.2.1", 3129, good)
        origins.behind = HOSTS | dict.fromkeys(("far.test", "only.test"), "127.0.1.3")

    def start(self, installation, policy=POLICY, flags=(), **variables) -> Agent:
        environment = {
            name: installation.env[name] for name in installation.env if "AGENTW" in name
        }
        environment |= {"PATH": installation.env["PATH"], "HOME": str(self.work), "TOKEN": SECRET}
        environment |= {"KEY": KEY, "SSL_CERT_FILE": str(self.roots), **variables}
        command = [os.path.realpath(sys.executable), "agent.py"]
        arguments = installation.run_args(policy, *command, flags=flags)
        usual, installation.env = installation.env, environment
        try:
            process = self.box.host.do(installation.spawn, *arguments, cwd=self.work)
        finally:
            installation.env = usual
        agent = Agent(process)
        assert agent(None, "1") == 1
        return agent


@pytest.fixture(scope="module")
def world(tmp_path_factory, standing):
    """After the daemon, whose mounts it has to see."""
    with contextlib.ExitStack() as stack:
        yield World(tmp_path_factory.mktemp("egress"), stack)


@pytest.fixture(scope="module")
def standing(shared_installation):
    """For a run that a module's tests share."""
    if not shared_installation.is_up():
        shared_installation.start()
    seen = len(shared_installation.log())
    yield shared_installation
    shared_installation.end_started()
    assert "Traceback" not in shared_installation.log()[seen:]


@pytest.fixture(scope="module")
def agent(world, standing):
    started = world.start(standing)
    yield started
    assert "dropped a connection" not in started.end()


@pytest.fixture
def origins(world):
    world.origins.seen.clear()
    world.origins.tunnels.clear()
    return world.origins
