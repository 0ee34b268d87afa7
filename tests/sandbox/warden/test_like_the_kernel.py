"""What the warden does for a task ends as the task's own syscall would have."""

import os
import subprocess

import pytest

from agentwatch.core.linux import syscalls
from agentwatch.sandbox import seccomp
from tests.authoring.generated import SEEDS

pytestmark = pytest.mark.kernel

PYTHON = "/usr/bin/python3"  # which any user can run


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_syscalls_give_the_same_results(aw, nobody, nobodys_folder, seed):
    command = [PYTHON, "-IS", "../programs/syscalls.py", str(seed), "3000"]
    plain, watched = nobodys_folder / "plain", nobodys_folder / "watched"
    for folder in (plain, watched):
        folder.mkdir()
        os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    who = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    expected = subprocess.run(command, cwd=plain, capture_output=True, text=True, check=True, **who)
    done = aw.run(None, *command, flags=["--user", "nobody"], cwd=watched, check=True)
    for line, wanted in zip(done.stdout.splitlines(), expected.stdout.splitlines(), strict=True):
        assert line == wanted


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_no_arguments_end_the_warden(aw, nobodys_folder, seed):
    names = {name for names in seccomp.HOLDS.values() for name in names}
    # A FIFO would block the next open of its name.
    numbers = filter(None, map(syscalls.number, sorted(names - {"mknod", "mknodat"})))
    command = [PYTHON, "-IS", "programs/nonsense.py", seed, *numbers]
    done = aw.run(None, *command, flags=["--user", "nobody"], cwd=nobodys_folder)
    assert (done.returncode, "alive\n" in done.stderr) == (0, True), done.stderr


UNUSUAL = """
import ctypes, fcntl, os, pty, resource
ctypes.CDLL(None).prctl(4, 0)  # undumpable, as ssh-agent and gpg are
fd = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o700)
os.write(fd, b"#!/bin/sh\\necho ran > /dev/tty")
os.link(f"/proc/self/fd/{fd}", "script", src_dir_fd=0, follow_symlinks=True)
os.close(fd)
pid, master = pty.fork()
if not pid:
    os.execv("./script", ["script"])
print(os.read(master, 9).decode().strip())
with open("locked", "w") as file:
    fcntl.lockf(file, fcntl.LOCK_EX)
    os.chmod("locked", 0o600)  # closing any descriptor of its own would lose the lock
    if not os.fork():
        print(ctypes.CDLL(None).lockf(file.fileno(), 3, 0), flush=True)
        os._exit(0)
    os.waitpid(-1, 0), os.waitpid(-1, 0)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
try:
    open("new", "x")
except OSError as error:
    print(error.errno, os.path.exists("new"))
"""


def test_unusual_processes_and_files(aw, nobodys_folder):
    command = [PYTHON, "-ISu", "-c", UNUSUAL]
    done = aw.run(None, *command, flags=["--user", "nobody"], cwd=nobodys_folder, check=True)
    assert (done.stdout.split(), aw.breaches()) == (["ran", "-1", "24", "False"], [])
