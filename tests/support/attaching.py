"""Processes that agentwatch has not started: in cgroups of the test's own, and in containers."""

import contextlib
import ctypes
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from agentwatch.core.linux import cgroups, mountinfo
from agentwatch.kernel import libbpf, loader
from agentwatch.kernel.engine import Engine
from tests.support.installation import AGENTWATCH, IN_GUEST, PATIENCE, until

PACKAGING = Path(__file__).parents[2] / "packaging"
SYSTEM_PYTHON = "/usr/bin/python3"
# Each line of input is an expression, and is answered with its value or its error's name.
SERVICE = """
import json, os, socket, subprocess, sys
def reach(port, host="127.0.0.1"):
    with socket.create_connection((host, port), 60) as sock:
        return sock.getpeername()[0]
def read(path):
    with open(path) as file:
        return file.read()
def write(path):
    with open(path, "w") as file:
        return file.write("written")
def sh(command):
    return subprocess.run(command, shell=True, stdout=subprocess.DEVNULL).returncode
def do(code):
    exec(code, globals())
for line in sys.stdin:
    try:
        answer = eval(line)
    except Exception as error:
        answer, last = type(error).__name__, str(error)
    print(json.dumps(answer), flush=True)
"""
REFUSED = "PermissionError"


class Service:
    """A Python process that does as it is told."""

    def __init__(self, *command, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(
            [*map(str, command), SERVICE], text=True, **pipes, **options
        )

    def __call__(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, f"exit {self.process.wait()}: {self.process.stderr.read()}"
        return json.loads(line)

    def do(self, code):
        assert self(f"do({code!r})") is None, self("last")

    def end(self):
        self.process.communicate(timeout=PATIENCE)
        return self.process.returncode


class Plots:
    """Cgroups beneath one of the test's own. They go with all that is in them."""

    def __init__(self):
        self.top = cgroups.create(cgroups.own(), f"test-{os.urandom(6).hex()}")
        self._services = []

    def make(self, name):
        os.makedirs(path := f"{self.top.path}/{name}")
        return cgroups.Cgroup(path)

    @staticmethod
    def entering(cgroup):
        """The start of a command line."""
        return ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', cgroup.path]

    def service(self, cgroup, *wrapper, **options):
        command = *self.entering(cgroup), *wrapper, sys.executable, "-Bc"
        self._services.append(service := Service(*command, **options))
        assert service("1") == 1
        return service

    def close(self):
        self.top.remove()
        for service in self._services:
            with service.process:
                service.process.kill()


class Podman:
    """With all its files in one folder. Its containers get this machine's /usr, read-only."""

    def __init__(self, folder: Path, installation):
        self.folder, self._services = folder, []
        self.parent = f"test-{os.urandom(6).hex()}"
        self.root, self.policies = folder / "rootfs", folder / "policies"
        for name in ("policies", "hooks", "bin"):
            (folder / name).mkdir(parents=True, mode=0o755)
        self._lay_root()
        self._lay_hook(installation)
        (folder / "containers.conf").write_text('[engine]\nlock_type = "file"\n')
        runc = folder / "bin/runc"  # podman gives its --runtime-flag to only some calls
        runc.write_text(f'#!/bin/sh\nexec /usr/sbin/runc --root {folder}/runc "$@"\n')
        runc.chmod(0o755)
        flags = [
            *("--root", folder / "root", "--runroot", folder / "run", "--tmpdir", folder / "tmp"),
            *("--hooks-dir", folder / "hooks", "--network-config-dir", folder / "networks"),
            *("--storage-driver", "vfs", "--cgroup-manager", "cgroupfs"),
            *("--events-backend", "none", "--runtime", runc),
        ]
        self.program = folder / "bin/podman"
        self.program.write_text(
            f"#!/bin/sh\nCONTAINERS_CONF={folder}/containers.conf "
            f'exec /usr/bin/podman {shlex.join(map(str, flags))} "$@"\n'
        )
        self.program.chmod(0o755)
        installation.env["DOCKER_HOST"] = f"unix://{folder}/no-docker"
        installation.env["PATH"] = f"{folder}/bin:{installation.env['PATH']}"

    def _lay_root(self):
        for name in ("etc", "app", "tmp"):
            (self.root / name).mkdir(parents=True)
        for name in ("bin", "sbin", "lib", "lib64"):
            (self.root / name).symlink_to(f"usr/{name}")
        (self.root / "etc/passwd").write_text("root:x:0:0::/root:\nbot:x:1234:1234::/app:\n")
        (self.root / "tmp").chmod(0o1777)

    def _lay_hook(self, installation):
        """The shipped file, led to the test's installation."""
        hook = json.loads((PACKAGING / "agentwatch-oci-hook.json").read_text())
        name, *words = hook["hook"]["args"]
        args = [name, "--state-dir", installation.state, *words, "--policies", self.policies]
        hook["hook"] |= {"path": AGENTWATCH, "args": list(map(str, args))}
        if IN_GUEST:
            hook["hook"]["timeout"] = PATIENCE
        (self.folder / "hooks/agentwatch.json").write_text(json.dumps(hook))

    def __call__(self, *args, check=True, timeout=PATIENCE):
        command = [self.program, *map(str, args)]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    @property
    def limits(self):
        """What some build machines need of every container."""
        return [
            *("--cgroup-parent", f"/{self.parent}"),
            *("--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096"),
        ]

    def run_args(self, *flags, network="none"):
        """To be followed by a command."""
        own = "--network", network, "--volume", "/usr:/usr:ro", "--workdir", "/app"
        return ["run", "--rm", *self.limits, *own, *flags, "--rootfs", self.root]

    def service(self, name, *flags, **options):
        words = self.run_args("--interactive", "--name", name, *flags, **options)
        self._services.append(service := Service(self.program, *words, SYSTEM_PYTHON, "-Bc"))
        assert service("os.getpid()") == 1
        return service

    def install(self, name, text):
        (self.policies / f"{name}.yaml").write_text(text)
        (self.policies / f"{name}.yaml").chmod(0o644)

    def clear(self):
        self("rm", "--all", "--force", "--time", "0", check=False)
        while self._services:
            with self._services.pop().process as process:
                process.kill()
        self.root.rename(self.folder / f"used-{os.urandom(4).hex()}")
        self._lay_root()

    def close(self):
        self.clear()
        for mount in mountinfo.read():
            if mount.kind in ("cgroup", "cgroup2"):
                until(lambda top=f"{mount.point}/{self.parent}": _removed(top), "conmon's end")


def _removed(top):
    for folder, _, _ in os.walk(top, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
    return not os.path.exists(top)


def attach(installation, *flags, policy=None):
    """The run's id, and what `attach` said."""
    chosen = ["--policy", installation.policy(policy)] if policy else []
    done = installation.cli("attach", *flags, *chosen, check=True)
    return done.stdout.strip(), done.stderr


def ended(installation, run):
    """Its record, once the daemon has forgotten it."""
    until(lambda: run not in installation.ask("status")["runs"], "the run's end")
    return installation.runs(id=run)[0]


def leftovers(installation):
    """What an installation holds that it does not hold when it is idle."""
    layout = installation.layout
    with contextlib.closing(Engine(layout.pins)) as engine:
        found = {
            "slots": [run.no for run in engine.runs if run.no],
            "attachments": [each.run for each in engine.attachments if each.run],
        }
    lib = libbpf.library()
    for name in (*set(loader.MAPS) - {"settings", "runs", "calls", "arena"}, "rings", "flows"):
        table = libbpf.pinned(f"{layout.pins}/maps/{name}")
        found[name] = lib.bpf_map_get_next_key(table, None, ctypes.create_string_buffer(256)) == 0
        os.close(table)
    found["links"] = os.listdir(f"{layout.pins}/links")
    found["files"] = [name for name in os.listdir(layout.live) if not name.startswith("results")]
    runs = {run["id"] for run in installation.runs()}
    found["cgroups"] = [n for n in os.listdir(cgroups.folder_of("/")) if n[11:23] in runs]
    return {name: what for name, what in found.items() if what}
