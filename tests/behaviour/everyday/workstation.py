"""A developer's machine: an ordinary account, a used home folder, and mirrors on loopback.

It is a mount namespace with its own /home, /tmp and accounts, so nothing of it stays behind.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.authoring import mirrors
from tests.behaviour.everyday import registries
from tests.support.installation import AGENTWATCH, PATIENCE, Installation
from tests.support.llm import loopback_only

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[2]
PYTHON_TOOLS = (CHECKOUT / ".venv-everyday").resolve()
USER, UID, HOME = "ada", 4242, "/home/ada"
SECRET = "dummy-secret-4242"
POLICIES = {
    "default": None,
    "coding": "{extends: [builtin:coding], tools: {shell: {}}}",
    "coding and credentials": CHECKOUT / "policies/coding-agent.yaml",
}


class Workstation:
    def __init__(self, folder, holder, mirror):
        self._root = folder / "root"
        self._enter = ["nsenter", f"--target={holder}", "--mount"]
        launcher = folder / "agentwatch"
        launcher.write_text(
            f'#!/bin/sh\nexec {shlex.join(self._enter)} env -C "${{START:-/}}" {AGENTWATCH} "$@"\n'
        )
        launcher.chmod(0o755)
        self.aw = Installation(folder / "installation", str(launcher))
        path = f"{HOME}/.local/bin:{PYTHON_TOOLS}/bin:/usr/local/bin:/usr/bin:/bin"
        self.env = {"HOME": HOME, "USER": USER, "LOGNAME": USER, "PATH": path, "MIRROR": mirror}
        self.env |= {"LANG": "C.UTF-8", "TERM": "xterm", "SHELL": "/bin/bash", "SECRET": SECRET}
        self.env |= {"SCREENDIR": HOME + "/.screen"}
        self.aw.env = {k: v for k, v in self.aw.env.items() if k.startswith("AGENTWATCH_")}
        self.aw.env |= self.env

    def file(self, path):
        """One of the workstation's files, as this process reaches it."""
        return self._root / path.replace("~", HOME, 1).lstrip("/")

    def alone(self, script, folder="~/src/app", env=None):
        user = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
        shell = ["env", "-C", folder.replace("~", HOME, 1), "sh", "-ec", script]
        return subprocess.run(
            [*self._enter, *user, *shell],
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            start_new_session=True,
        )

    def in_a_call(self, policy, script, folder="~/src/app", env=None):
        call = (AGENTWATCH, "call", "shell", "--", "sh", "-ec", script)
        return self.run(policy, *call, folder=folder, env=env)

    def run(self, policy, *command, folder="~/src/app", env=None):
        env = {"START": folder.replace("~", HOME, 1), **(env or {})}
        policy = POLICIES.get(policy, policy)
        return self.aw.run(
            policy, *command, flags=["--user", USER], env=env, start_new_session=True
        )

    def breaches(self):
        """Of the last run."""
        named = ("path", "new_path", "host", "address", "syscall")
        return {(b["op"], *filter(None, map(b.get, named))) for b in self.aw.breaches()}

    def settle(self):
        done = self.alone((HERE / "home.sh").read_text(), "~")
        assert done.returncode == 0, done.stdout + done.stderr
        _copy(self.file("~"), self._root / "settled")

    def restore(self, folder="src"):
        """Puts the projects back as they were, or with "" the whole home, which has no caches."""
        shutil.rmtree(self.file("~") / folder)
        _copy(self._root / "settled" / folder, self.file("~") / folder)


@contextlib.contextmanager
def started(folder):
    _lay_out(folder / "root")
    for name in ("installation", "mirrors"):
        (folder / name).mkdir()
    kept = [CHECKOUT, PYTHON_TOOLS, sys.prefix, sys.base_prefix, folder / "installation"]
    command = ["unshare", "--mount", sys.executable, HERE / "namespace.py", folder / "root", *kept]
    with (
        loopback_only(),
        mirrors.serving(folder / "mirrors") as mirror,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder,
    ):
        assert holder.stdout.readline() == b"ready\n"
        registries.add(folder / "mirrors")
        station = Workstation(folder, holder.pid, mirror)
        station.settle()
        try:
            station.aw.start()
            yield station
        finally:
            station.aw.close()
            station.aw.cli("unload")
        assert "Traceback" not in station.aw.log()


def _lay_out(root):
    for name, mode in {"etc": 0o755, "root": 0o755, "tmp": 0o1777, "var/tmp": 0o1777}.items():
        (root / name).mkdir(parents=True)
        (root / name).chmod(mode)
    home = root / HOME.lstrip("/")
    home.mkdir(parents=True)
    os.chown(home, UID, UID)
    for name, line in (("passwd", f"x:{UID}:{UID}::{HOME}:/bin/bash"), ("group", f"x:{UID}:")):
        lines = Path("/etc", name).read_text().splitlines()
        others = [each for each in lines if not each.startswith(USER + ":")]
        (root / "etc" / name).write_text("\n".join([*others, f"{USER}:{line}", ""]))


def _copy(source, target):
    subprocess.run(["cp", "-a", source, target], check=True)
