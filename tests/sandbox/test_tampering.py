"""An agent with uid 0 and a policy that grants everything still cannot touch what watches it.

Nothing is written: a file that should be out of reach is only opened, or is a copy.
"""

import json
import os
import shutil
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from agentwatch.core.layout import PACKAGE, RUN_PYTHON, RUN_SOCKET
from agentwatch.core.linux import cgroups

pytestmark = pytest.mark.kernel

EVERYTHING = """
version: 1
on_forbidden: deny
everywhere: {allow: {exec: [/], write: [/], connect: [any, "unix:/"]}}
"""
# Evaluates each argument, and prints how it ended.
ATTEMPTS = """
import errno, json, os, socket, sys
def write(path): os.close(os.open(path, os.O_WRONLY))
def connect(path): socket.socket(socket.AF_UNIX).connect(path)
def outcome(code):
    try:
        eval(code)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"
print(json.dumps([outcome(code) for code in sys.argv[1:]]))
"""
BY_A_MOUNT = ("EROFS", "EBUSY", "EXDEV")
both_modes = pytest.mark.parametrize("flags", [[], ["--audit"]], ids=["enforce", "audit"])
audit_in_the_guest_too = pytest.mark.parametrize(
    "flags", [[], pytest.param(["--audit"], marks=pytest.mark.guest)], ids=["enforce", "audit"]
)


def attempt(aw, *attempts, policy=EVERYTHING, **options):
    result = aw.python(policy, ATTEMPTS, *attempts, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def assert_ended(outcomes, expected, audit):
    """A warden refuses with EACCES, before a mount gets to. Audit mode has the mounts alone."""
    for (code, wanted), outcome in zip(expected.items(), outcomes, strict=True):
        held = wanted in BY_A_MOUNT and not audit
        assert outcome == wanted or (held and outcome == "EACCES"), code


def unwatched(*attempts):
    return json.loads(subprocess.check_output([sys.executable, "-c", ATTEMPTS, *attempts]))


def tampered(aw):
    return {event["path"] for event in aw.breaches(op="tamper")}


@audit_in_the_guest_too
def test_the_cgroup_the_daemon_and_the_store_are_out_of_reach(aw, flags):
    procs, layout = cgroups.own() + "/cgroup.procs", aw.layout
    attempts = {
        f"write({procs!r})": "EROFS",
        f"os.kill({aw.daemon.pid}, 0)": "ESRCH",
        f"os.listdir('/proc/{aw.daemon.pid}')": "ENOENT",
        f"connect({layout.operator_socket!r})": "EACCES",
        f"write({layout.store!r})": "EACCES",
        f"os.listdir({layout.keys!r})": "EACCES",
        f"os.listdir({layout.pins!r})": "EACCES",
    }
    assert unwatched(*attempts) == ["ok"] * len(attempts)
    assert_ended(attempt(aw, *attempts, flags=flags), attempts, flags)
    assert {procs, layout.store, layout.keys} <= tampered(aw)
    assert any(layout.operator_socket in str(event) for event in aw.breaches(op="tamper"))


@both_modes
def test_init_can_be_neither_killed_nor_read(aw, flags):
    attempts = ["os.kill(1, 9)", "open('/proc/1/mem')", "os.listdir('/proc/1/root')"]
    assert attempt(aw, *attempts, flags=flags) == ["ok", "EACCES", "EACCES"]


@audit_in_the_guest_too
def test_the_policy_cannot_be_changed_replaced_or_moved_away(aw, work, flags):
    (work / "conf/deep").mkdir(parents=True)
    (work / "conf/deep/base.yaml").write_text(EVERYTHING)
    (work / "conf/real.yaml").write_text(f"version: 1\nextends: [{work}/conf/deep/base.yaml]\n")
    (work / "link.yaml").symlink_to("conf/real.yaml")
    (work / "other").write_text("")
    (work / "conf/deep/neighbour").write_text("")
    attempts = {
        "write('conf/real.yaml')": "EROFS",
        "write('conf/deep/base.yaml')": "EROFS",
        "os.chmod('conf/real.yaml', 0)": "EROFS",
        "os.link('conf/real.yaml', 'alias')": "EXDEV",
        "os.rename('other', 'conf/real.yaml')": "EBUSY",
        "os.unlink('link.yaml')": "EBUSY",
        "os.rename('conf/deep', 'conf/aside')": "EBUSY",
        "os.rename('conf', 'aside')": "EBUSY",
        "open('link.yaml').read()": "ok",
        "os.rename('conf/deep/neighbour', 'moved')": "ok",
    }
    outcomes = attempt(aw, *attempts, policy=Path("link.yaml"), flags=flags)
    assert_ended(outcomes, attempts, flags)
    assert {f"{work}/conf/real.yaml", f"{work}/conf/deep/base.yaml"} <= tampered(aw)


@both_modes
def test_agentwatchs_own_files_are_read_only(aw, work, flags):
    copy = work / "lib/agentwatch"
    shutil.copytree(PACKAGE, copy)
    attempts = {
        f"write('{copy}/__init__.py')": "EROFS",
        f"open('{copy}/planted.py', 'x')": "EROFS",
        f"os.rename('{copy}', 'aside')": "EBUSY",
        "os.rename('lib', 'aside')": "EBUSY",
        f"write('{RUN_PYTHON}/startup.zip')": "EROFS",
        f"write('{RUN_PYTHON}/agentwatch/__init__.py')": "EROFS",
        f"os.unlink('{RUN_SOCKET}')": "EROFS",
        f"write({os.__file__!r})": "EROFS",
    }
    env = {"PYTHONPATH": str(copy.parent)}
    assert_ended(attempt(aw, *attempts, flags=flags, env=env), attempts, flags)
    assert f"{copy}/__init__.py" in tampered(aw)


def test_the_kernels_settings_are_read_only(aw):
    places = ["/sys", "/sys/fs/cgroup", "/proc/sys/kernel", "/proc/sysrq-trigger", "/proc/irq"]
    places = [*filter(os.path.exists, places), "/proc/self/comm"]
    source = "import os, sys; print(*(os.statvfs(p).f_flag & os.ST_RDONLY for p in sys.argv[1:]))"
    flags = aw.python(EVERYTHING, source, *places, flags=["--audit"]).stdout.split()
    assert flags == ["1"] * (len(places) - 1) + ["0"]


def test_no_disk_shows_in_dev(aw):
    disks = [path for path in Path("/dev").iterdir() if stat.S_ISBLK(path.lstat().st_mode)]
    shown = aw.run(EVERYTHING, "stat", "-c%A", "/dev/null", *disks, flags=["--audit"]).stdout
    assert shown.split() == ["crw-rw-rw-"] + ["----------"] * len(disks)


def test_another_installations_daemon_does_not_serve_the_agent(aw, own):
    own.start()
    source = f"""
        from agentwatch.core import wire
        print(wire.ask(wire.connect({own.layout.operator_socket!r}), {{"op": "status"}}))
    """
    result = aw.python(EVERYTHING, source, flags=["--audit"])
    assert own.ask("status")["pid"] == own.daemon.pid
    assert (result.returncode, result.stdout) == (1, "")


def test_an_ungranted_socket_of_the_machine_hears_nothing(aw, tmp_path):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "s"))
        listener.listen()
        listener.setblocking(False)
        assert attempt(aw, f"connect('{tmp_path}/s')", policy=None) in (["EACCES"], ["EPERM"])
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert attempt(aw, f"connect('{tmp_path}/s')") == ["ok"]
