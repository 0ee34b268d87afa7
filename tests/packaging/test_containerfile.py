"""The daemon in the image that the Containerfile builds. Only the `containers` stage runs this."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from agentwatch.core.layout import RUN_COMMAND
from agentwatch.core.linux import syscalls
from tests.support.attaching import REFUSED, Podman
from tests.support.installation import Installation, until
from tests.support.listeners import Listener

pytestmark = [pytest.mark.kernel, pytest.mark.slow, pytest.mark.timeout(1800)]

CHECKOUT = Path(__file__).parents[2]
ROOTS = "/etc/ssl/certs/ca-certificates.crt"


def build(podman):
    """On a base of its own making, with this machine's roots of trust, so it needs no registry."""
    base, archive = podman.folder / "base", podman.folder / "base.tar"
    subprocess.run(["debootstrap", "--variant=minbase", "bookworm", base], check=True)
    shutil.copy(ROOTS, base / "etc/roots.pem")
    subprocess.run(["tar", "-cf", archive, "-C", base, "."], check=True)
    podman("import", "--change", "ENV PIP_CERT=/etc/roots.pem", archive, "localhost/base")
    flags = (
        "--pull=never",
        "--layers=false",
        "--network",
        "host",
        "--build-arg",
        "BASE=localhost/base",
    )
    podman("build", *podman.limits, *flags, "--tag", "agentwatch", CHECKOUT, timeout=1500)


@pytest.fixture
def site():
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        installation = Installation(folder)
        state = str(installation.state)
        os.mkdir(state, 0o700)
        # As systemd has all of a machine's mounts
        syscalls.mount(state, state, flags=syscalls.MS_BIND)
        stack.callback(syscalls.umount, state, syscalls.MNT_DETACH)
        syscalls.mount(None, state, flags=syscalls.MS_SHARED)
        stack.callback(installation.close)
        yield (
            installation,
            stack.enter_context(contextlib.closing(Podman(folder / "p", installation))),
        )


def test_a_daemon_in_a_container_attaches_another_and_can_be_replaced(site):
    installation, podman = site
    build(podman)

    def start_daemon():
        podman(
            *("run", "--detach", "--name", "agentwatch", *podman.limits, "--privileged"),
            *("--pid=host", "--cgroupns=host", "--network=none"),
            *("--volume", "/sys/fs/cgroup:/sys/fs/cgroup"),
            *("--volume", f"{installation.state}:/var/lib/agentwatch:rshared"),
            *("--volume", f"{podman.policies}:/etc/agentwatch/policies:ro", "localhost/agentwatch"),
        )
        until(installation.is_up, "the daemon")

    def agentwatch(*words):
        return podman("exec", "agentwatch", "agentwatch", *words).stdout

    start_daemon()
    with contextlib.closing(Listener()) as server:
        web, reach = podman.service("web", network="host"), f"reach({server.port})"
        forbid = f"everywhere: {{forbid: {{connect: ['127.0.0.1:{server.port}']}}}}"
        podman.install("web", f"version: 1\nextends: [builtin:service]\n{forbid}\n")
        container = podman("inspect", "--format", "{{.Id}}", "web").stdout.strip()
        policy = "/etc/agentwatch/policies/web.yaml"
        run = agentwatch("attach", "--container", container, "--policy", policy).strip()
        assert web(reach) == REFUSED

        podman("stop", "agentwatch")
        podman("rm", "agentwatch")
        assert web(reach) == REFUSED
        start_daemon()
        podman("exec", "web", RUN_COMMAND, "call", "shell", "--", "touch", "/tmp/made")
        agentwatch("detach", run)
        assert web(reach) == "127.0.0.1"
    events = [
        json.loads(line) for line in agentwatch("events", "--run", run, "--json").splitlines()
    ]
    assert sum(event["count"] for event in events if event["verdict"] == "breach") == 2
    assert {event["tool"] for event in events if event.get("path") == "/tmp/made"} == {"shell"}
    podman("stop", "agentwatch")
    assert not os.path.ismount(installation.layout.pins)
