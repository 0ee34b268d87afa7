"""A machine of the test's own: its /etc, its host name, its network and its name servers."""

import contextlib
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from agentwatch.core.linux import syscalls
from tests.support.network import NAME_SERVER, Host, NameServer

# Each line of input is an expression, and is answered with its value.
CLIENT = """
import json, socket, sys
def reach(host, family=socket.AF_UNSPEC):
    try:
        found = socket.getaddrinfo(host, 8080, family, socket.SOCK_STREAM)
        return socket.create_connection(found[0][4][:2], 60).getpeername()[0]
    except socket.gaierror as error:
        return "try again" if error.errno == socket.EAI_AGAIN else "unknown"
    except PermissionError:
        return "refused"
for line in sys.stdin:
    print(json.dumps(eval(line)), flush=True)
"""


def granting(*hosts, more=""):
    targets = json.dumps([f"{host}:8080" for host in hosts])
    return (
        "version: 1\nextends: [builtin:python]\non_forbidden: deny\n"
        f"orchestrator:\n  allow:\n    connect: {targets}\n{more}"
    )


class Client:
    def __init__(self, process):
        self.process = process

    def say(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def reach(self, *hosts):
        return self.say(f"[reach(host) for host in {hosts}]")

    def end(self):
        _, errors = self.process.communicate()
        assert self.process.returncode == 0, errors


class Box:
    """Every address of 127/8 leads to its listener on port 8080."""

    granting = staticmethod(granting)

    def __init__(self, folder, stack):
        self._stack = stack
        self.host = host = stack.enter_context(Host())
        host.do(syscalls.unshare, syscalls.CLONE_NEWUTS)
        host.do(syscalls.mount, "none", str(folder), "tmpfs")
        for name in ("upper", "scratch"):
            host.do((folder / name).mkdir)
        layers = f"lowerdir=/etc,upperdir={folder}/upper,workdir={folder}/scratch"
        host.do(syscalls.mount, "overlay", "/etc", "overlay", 0, layers)
        self.call("box")
        self.replace("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
        self.replace("/etc/hosts", "127.0.0.1 localhost\n")
        self.replace("/etc/resolv.conf", f"nameserver {NAME_SERVER}\n")
        host.listen("0.0.0.0", 8080).listen(4096)

    def call(self, name):
        self.host.do(socket.sethostname, name)

    def write(self, path, text):
        self.host.do(Path(path).write_text, text)

    def replace(self, path, text):
        self.write(path + ".new", text)
        self.host.do(Path(path + ".new").rename, path)

    def serve(self, names, address=NAME_SERVER, **how):
        return self._stack.enter_context(NameServer(zone(names)).serving(self.host, address, **how))

    def silent(self, address):
        self.host.socket(socket.AF_INET, socket.SOCK_DGRAM).bind((address, 53))

    def alone(self, env=None):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-c", CLIENT]
        process = self.host.do(subprocess.Popen, command, env=env or {}, text=True, **pipes)
        return Client(self._stack.enter_context(process))

    def in_run(self, installation, policy, **options):
        client = Client(self.host.do(installation.spawn_python, policy, CLIENT, **options))
        assert client.say("1") == 1
        return client

    @staticmethod
    def tell(server, names):
        server.load(zone(names))


def zone(names):
    return "".join(f"{name}. 1 A {address}\n" for name, address in names.items()) or "x. 1 TXT x"


@pytest.fixture
def box(tmp_path):
    (tmp_path / "etc").mkdir()
    with contextlib.ExitStack() as stack:
        yield Box(tmp_path / "etc", stack)
