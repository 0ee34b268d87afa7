"""An ordinary user's first minutes, with a real account and the real sudo."""

import json
import os
import pwd
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from agentwatch.core.layout import PACKAGE
from agentwatch.core.linux import syscalls
from agentwatch.sandbox.mounts import mount_api
from tests.support.installation import AGENTWATCH, ENGINE
from tests.support.network import Host
from tests.support.system import guest_only  # noqa: F401
from tests.support.terminal import Terminal

pytestmark = pytest.mark.system

SUDOERS = Path("/etc/sudoers.d/agentwatch-test")
AGENT = """
import json, os, agentwatch
with agentwatch.tool_call("note", {}):
    open("made", "w").close()
print(json.dumps([os.getresuid(), os.getgroups(), os.getcwd(), dict(os.environ)]))
"""


@pytest.fixture
def host():
    """Mounts in which anyone may reach this Python and this checkout, even if they lie in /root."""

    def open_up():
        places = [Path(place).resolve() for place in (sys.base_prefix, sys.prefix, PACKAGE)]
        folders = {folder for place in places for folder in place.parents}
        for folder in sorted(f for f in folders if not f.stat().st_mode & stat.S_IXOTH):
            inside = {
                path: mount_api.locate(str(path))
                for path in folder.iterdir()
                if path.is_dir() and not path.is_symlink()
            }
            syscalls.mount("none", str(folder), "tmpfs", 0, "mode=755")
            for path, source in inside.items():
                path.mkdir()
                syscalls.mount(f"/proc/self/fd/{source}", str(path), None, syscalls.MS_BIND)
                os.close(source)

    with Host() as host:
        host.do(open_up)
        yield host


@pytest.fixture
def user(own):
    subprocess.run(["useradd", "-m", "-G", "audio", "ordinary"], check=True)
    account = pwd.getpwnam("ordinary")
    yield account
    SUDOERS.unlink(missing_ok=True)
    subprocess.run(["userdel", "-rf", "ordinary"], check=True, capture_output=True)


def environment(user, own):
    return {
        "HOME": user.pw_dir,
        "PATH": f"{Path(AGENTWATCH).parent}:/usr/bin:/bin",
        "AGENTWATCH_STATE_DIR": str(own.state),
        "AGENTWATCH_ENGINE": ENGINE,
    }


def as_user(host, user, command, env):
    return host.do(
        subprocess.run,
        command,
        user=user.pw_uid,
        group=user.pw_gid,
        extra_groups=os.getgrouplist(user.pw_name, user.pw_gid),
        umask=0o027,
        cwd=user.pw_dir,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        start_new_session=True,
    )


def test_a_run_keeps_the_user_and_leaves_nothing_of_roots(host, user, own):
    SUDOERS.write_text("ordinary ALL=(ALL) NOPASSWD: ALL\n")
    home = Path(user.pw_dir)
    # Every Python that heeds PYTHONPATH leaves a mark with its uid.
    hook = "import os; open(f'{os.path.dirname(__file__)}/uid{os.getuid()}', 'w').close()"
    for path, text in ((home / "agent.py", AGENT), (home / "sitecustomize.py", hook)):
        path.write_text(text)
        os.chown(path, user.pw_uid, user.pw_gid)
    env = environment(user, own) | {"PYTHONPATH": str(home), "API_KEY": "two\nlines"}

    result = as_user(host, user, ["agentwatch", "run", "--", "python", "agent.py"], env)

    assert result.returncode == 0, result.stderr
    uids, groups, cwd, seen = json.loads(result.stdout)
    assert (uids, cwd) == ([user.pw_uid] * 3, str(home))
    assert set(groups) == set(os.getgrouplist(user.pw_name, user.pw_gid))
    assert seen.pop("PYTHONPATH").endswith(":" + env.pop("PYTHONPATH"))
    assert seen.items() >= env.items()
    assert not [name for name in seen if name.startswith("SUDO_")]
    assert (home / "made").stat().st_mode & 0o777 == 0o640
    assert {path.name for path in home.glob("uid*")} == {f"uid{user.pw_uid}"}
    assert {path.lstat().st_uid for path in home.rglob("*")} == {user.pw_uid}
    assert [(run["user"], run["exit_code"]) for run in own.runs()] == [("ordinary", 0)]
    assert [call["tool"] for call in own.calls()] == ["note"]


def test_a_password_and_job_control_through_sudo(host, user, own):
    SUDOERS.write_text("ordinary ALL=(ALL) ALL\n")
    subprocess.run(["chpasswd"], input=b"ordinary:open-sesame", check=True)
    terminal = host.do(Terminal, user.pw_dir, environment(user, own))
    try:
        terminal.expect("outer> ")
        switch = ["setpriv", "--reuid=ordinary", "--regid=ordinary", "--init-groups"]
        script = "echo ready; while read line; do echo got:$line; done"
        terminal.type(shlex.join([*switch, "agentwatch", "run", "--", "sh", "-c", script]) + "\n")
        terminal.expect("password for ordinary")
        terminal.type("open-sesame\n")
        terminal.expect("ready")
        terminal.type("\x1a")
        assert terminal.status() == 148
        terminal.type("fg\n")
        terminal.expect("setpriv")
        terminal.type("again\n")
        terminal.expect("got:again")
        terminal.type("\x03")
        assert terminal.status() == 130
    finally:
        terminal.hang_up()


def test_without_sudo_rights_nothing_starts(host, user, own):
    result = as_user(
        host, user, ["agentwatch", "run", "--", "touch", "started"], environment(user, own)
    )
    assert result.returncode == 125
    assert "needs root" in result.stderr
    assert "usermod -aG sudo" in result.stderr
    assert not Path(user.pw_dir, "started").exists()
