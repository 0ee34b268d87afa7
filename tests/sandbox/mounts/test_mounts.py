"""Masks, and how a run's mounts relate to those around it. `host` stands in for the machine."""

import os
from pathlib import Path

import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import syscalls
from agentwatch.core.linux.credentials import Credentials
from agentwatch.core.linux.syscalls import MS_BIND, MS_REC, MS_SHARED
from agentwatch.sandbox.mounts.covers import Covers
from tests.support.network import Host

pytestmark = pytest.mark.kernel

POLICY = """
version: 1
extends: [builtin:default]
everywhere: {forbid: {read: [./secret, ./vault], write: [./deep/kept]}}
"""


@pytest.fixture
def host():
    with Host() as host:
        yield host


@pytest.fixture(autouse=True)
def planted(work):
    for name in ("secret", "vault/key", "deep/kept/file"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(f"<{name}>")


@pytest.mark.guest
def test_masks_hide_and_freeze(aw, work):
    script = """
        cat secret vault/key deep/kept/file; chmod 777 secret vault; cat secret vault/key
        echo changed >deep/kept/file; mv deep aside; mv secret moved; cat moved
    """
    result = aw.run(POLICY, "sh", "-c", script)
    assert result.stdout == (work / "deep/kept/file").read_text() == "<deep/kept/file>"
    assert "secret: Permission denied" in result.stderr
    audited = aw.run(POLICY, "cat", "secret", "vault/key", flags=["--audit"])
    assert audited.stdout == "<secret><vault/key>"


def test_the_working_folder_is_entered_afresh(aw, work):
    policy = POLICY.replace("./secret, ./vault", f"{work}/vault").replace("./deep", f"{work}/deep")
    result = aw.run(policy, "sh", "-c", "cat file; echo changed >file", cwd=work / "deep/kept")
    assert "cannot create file" in result.stderr
    assert result.stdout == (work / "deep/kept/file").read_text() == "<deep/kept/file>"
    assert aw.run(policy, "test", "-w", "file", cwd=work / "deep/kept").returncode == 1
    result = aw.run(policy, "cat", "key", cwd=work / "vault")
    assert (result.returncode, result.stdout) == (125, "")
    assert "the working folder lies in" in result.stderr


def test_a_bind_mount_is_no_way_round(aw, host, work, tmp_path):
    for name, source in (
        ("work-again", work),
        ("state-again", aw.folder),
        ("keys", aw.layout.keys),
    ):
        (tmp_path / name).mkdir()
        host.do(syscalls.mount, str(source), str(tmp_path / name), None, MS_BIND)
    assert host.do(os.listdir, tmp_path / "keys")
    script = "cd ..; cat work-again/secret work-again/deep/kept/file; ls -A state-again/state keys"
    result = host.do(aw.run, POLICY, "sh", "-c", script)
    assert result.stdout == "<deep/kept/file>"
    assert result.stderr.count("Permission denied") == 3


def test_mounts_reach_the_run_and_none_leaks_back(aw, host, work):
    def table():
        return host.do(Path("/proc/thread-self/mountinfo").read_text)

    host.do(syscalls.mount, None, "/", None, MS_REC | MS_SHARED)  # as under systemd
    (work / "later").mkdir()
    before = table()
    command = aw.run_args(POLICY, "sh", "-c", "echo ready; read go; stat -fc%T later")
    process = host.do(aw.spawn, *command)
    assert process.stdout.readline() == "ready\n"
    assert table() == before
    host.do(syscalls.mount, "none", str(work / "later"), "ramfs")
    assert process.communicate("\n")[0] == "ramfs\n"


def test_a_later_mount_is_marked_too(aw, work, host):
    host.do(syscalls.mount, None, "/", None, MS_REC | MS_SHARED)
    (work / "later").mkdir()
    script = "echo ready; read go; sleep 0.3; cat later/plain later/.env"
    process = host.do(
        aw.spawn, *aw.run_args(None, "agentwatch", "call", "t", "--", "sh", "-c", script)
    )
    assert process.stdout.readline() == "ready\n"
    host.do(syscalls.mount, "none", str(work / "later"), "tmpfs")
    for name in ("plain", ".env"):
        host.do((work / "later" / name).write_text, name)
    out, err = process.communicate("\n")
    assert (out, process.returncode) == ("plain", 1), err


def test_name_service_sockets_are_gone_but_their_settings_stay(aw, host):
    host.do(syscalls.mount, "none", "/run", "tmpfs")
    for folder, name in (("/run/nscd", "socket"), ("/run/systemd/resolve", "io.systemd.Resolve")):
        host.do(os.makedirs, folder)
        host.do(os.mknod, f"{folder}/{name}", 0o140666)
    host.do(Path("/run/systemd/resolve/stub-resolv.conf").write_text, "nameserver 127.0.0.53\n")
    script = "find /run/nscd /run/systemd -type s; cat /run/systemd/resolve/*"
    result = host.do(aw.run, None, "sh", "-c", script, flags=["--audit"])
    assert (result.returncode, result.stdout) == (0, "nameserver 127.0.0.53\n")


def test_a_symlink_swapped_in_after_the_scan_is_not_followed(host, work, tmp_path):
    (work / "swapped").symlink_to("vault")
    covers = host.do(Covers, str(tmp_path / "covers"), Credentials.current())
    with pytest.raises(AgentwatchError, match="has just become a symlink"):
        host.do(covers.hide, f"{work}/swapped/key")
    host.do(covers.hide, f"{work}/swapped")
    assert host.do((work / "vault/key").read_text) == "<vault/key>"
    host.do(covers.hide, f"{work}/vault/key")
    assert host.do((work / "vault/key").read_text) == ""
    covers.close()
