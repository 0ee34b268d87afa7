"""The shipped units, unchanged, under a real systemd: root's user manager, in the guest."""

import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.installation import AGENTWATCH, ENGINE, until
from tests.support.listeners import Listener
from tests.support.system import guest_only  # noqa: F401

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

PACKAGING = Path(__file__).parents[2] / "packaging"
HOME = Path("/srv/agent")
MANAGER = {
    **os.environ,
    "XDG_RUNTIME_DIR": "/run/user/0",
    "XDG_CONFIG_HOME": "/run/config",
    "AGENTWATCH_ENGINE": ENGINE,
}
POLICY = """
version: 1
extends: [builtin:python]
orchestrator:
  allow: {write: [./mail]}
tools:
  look: {}
"""
AGENT = """
import os, pathlib, socket, time, agentwatch

def obey(order):
    if order == "call":
        with agentwatch.tool_call("look", {}):
            return f"called as {os.getuid()}"
    try:
        if order.isdigit():
            return socket.create_connection(("127.0.0.1", int(order))).getpeername()[0]
        return open("secret").read()
    except PermissionError:
        return "refused"

while True:
    for order in pathlib.Path("mail").glob("*.order"):
        order.write_text(obey(order.read_text()))
        order.rename(order.with_suffix(".answer"))
    time.sleep(0.2)
"""


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, env=MANAGER, text=True).strip()


def systemctl(*arguments: str) -> str:
    return output("systemctl", "--user", *arguments)


def shown(unit: str, name: str) -> str:
    return systemctl("show", "--value", "--property", name, unit)


def listing(*arguments: str) -> list[dict]:
    return [json.loads(line) for line in output(AGENTWATCH, *arguments, "--json").splitlines()]


def ask(order: str) -> str:
    draft, answer = HOME / "mail/draft", HOME / "mail/draft.answer"
    answer.unlink(missing_ok=True)
    draft.write_text(order)
    shutil.chown(draft, "agent")
    draft.rename(draft.with_suffix(".order"))
    until(answer.exists, f"the answer to {order}")
    return answer.read_text()


@pytest.fixture
def systemd() -> Iterator[None]:
    covered = ("/usr/local/bin", "/srv")
    for folder in covered:
        output("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
    Path("/usr/local/bin/agentwatch").symlink_to(AGENTWATCH)
    for folder in ("/run/systemd/system", "/run/user/0", "/etc/agentwatch", HOME / "mail"):
        os.makedirs(folder, exist_ok=True)
    shutil.copytree(PACKAGING, "/run/config/systemd/user", dirs_exist_ok=True)
    output("useradd", "--system", "agent")
    output("/usr/bin/python3", "-m", "venv", "--without-pip", HOME / ".venv")
    shutil.chown(HOME / "mail", "agent")
    (HOME / "agent.py").write_text(AGENT)
    (HOME / "secret").write_text("the secret")
    Path("/etc/agentwatch/example-agent.yaml").write_text(POLICY)
    manager = subprocess.Popen(["/lib/systemd/systemd", "--user"], env=MANAGER)
    try:
        until(Path("/run/user/0/systemd/private").exists, "systemd")
        yield
    finally:
        manager.terminate()
        manager.wait()
        output(AGENTWATCH, "unload")
        output("umount", "--lazy", *covered)
        output("userdel", "agent")
        shutil.rmtree("/var/lib/agentwatch")
        shutil.rmtree("/run/user/0")


def test_an_agent_service_stays_enforced_while_the_daemon_comes_and_goes(systemd: None) -> None:
    # The agent's unit pulls in the daemon, and --require-daemon fails unless it was ready.
    systemctl("start", "example-agent")
    called = f"called as {output('id', '-u', 'agent')}"
    assert ask("call") == called
    agent = shown("example-agent", "MainPID")
    assert shown("example-agent", "NRestarts") == "0"

    systemctl("stop", "agentwatch")
    assert shown("agentwatch", "Result") == "success"
    assert ask("read") == "refused"
    systemctl("start", "agentwatch")
    assert ask("call") == called

    systemctl("kill", "--signal=KILL", "agentwatch")
    until(lambda: shown("agentwatch", "NRestarts") == "1", "the restart")
    until(lambda: shown("agentwatch", "ActiveState") == "active", "readiness")
    assert ask("call") == called
    assert shown("example-agent", "MainPID") == agent

    systemctl("stop", "example-agent")
    assert shown("example-agent", "Result") == "success"
    (run,) = listing("runs")
    assert (run["name"], run["user"], run["exit_code"]) == ("example-agent", "agent", 143)
    assert run["lost"] == 0
    assert len(listing("calls")) == 3
    # Made while no daemon was up, and stored by the next.
    assert [event["path"] for event in listing("events", "--breaches")] == [f"{HOME}/secret"]


def test_a_service_is_attached_at_each_start(systemd: None) -> None:
    Path("/etc/agentwatch/example-attached.yaml").write_text(POLICY)
    (site,) = HOME.glob(".venv/lib/*/site-packages")
    (site / "agentwatch").symlink_to(PACKAGING.parent / "agentwatch")  # as if it were installed
    with contextlib.closing(Listener()) as server:
        port = str(server.port)
        systemctl("start", "example-attached")
        assert ask(port) == "refused"
        assert ask("call") == f"called as {output('id', '-u', 'agent')}"
        first = listing("runs")[-1]
        assert (first["name"], first["user"]) == ("example-attached", "agent")
        assert first["attached"].endswith(shown("example-attached", "ControlGroup"))
        # It is outside the daemon's unit, so a stop spares it.
        spooler = Path(f"/sys/fs/cgroup/agentwatch-{first['id']}.spooler/cgroup.procs")
        pid = spooler.read_text()
        systemctl("stop", "agentwatch")
        assert pid and spooler.read_text() == pid

        systemctl("restart", "example-attached")
        assert ask(port) == "refused"
        until(lambda: listing("runs")[-2]["ended"], "the first run's end")
        assert listing("runs")[-2]["id"] == first["id"]
        output(AGENTWATCH, "detach", "example-attached")
        assert ask(port) == "127.0.0.1"
    events = listing("events", "--run", first["id"])
    assert [str(HOME / ".venv/bin/python"), "agent.py"] in [event.get("argv") for event in events]
    # So nothing that systemd did to start it has counted.
    breaches = [event for event in events if event["verdict"] == "breach"]
    assert [(event["op"], event.get("path")) for event in breaches] == [("connect", None)]
    # No guard can fail to this machine's cost: it is the guest.
    done = subprocess.run([AGENTWATCH, "attach", "--cgroup", "/"], capture_output=True, text=True)
    assert done.returncode == 2 and "it is the root cgroup" in done.stderr
