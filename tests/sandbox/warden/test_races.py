"""A second thread changes what a syscall names, while the warden looks at it."""

import contextlib
import os
import shutil
import socket

import pytest

from tests.support.scenario import put

pytestmark = [pytest.mark.kernel, pytest.mark.slow]

TIMES = 10_000
# The two names differ in one byte, so a half-written path is one or the other.
POLICY = """
extends: [builtin:default]
everywhere: {allow: {connect: ["unix:./g"]}}
every_tool:
  forbid: {read: [./b], write: [./r], connect: ["unix:./s"]}
"""


@pytest.fixture
def race(aw, work, compiled):
    def race(*words, flags=()):
        command = ["agentwatch", "call", "race", "--", compiled("race"), *words, TIMES]
        done = aw.run(POLICY, *command, flags=flags)
        assert aw.runs()[-1]["lost"] == 0
        return done.returncode, *map(int, done.stdout.split())

    return race


def state(path):
    return path.exists() and (path.read_text(), path.stat().st_mode)


def outcomes(aw):
    found = {}
    for event in aw.breaches():
        key = event["outcome"], event["prevented"]
        found[key] = found.get(key, 0) + event["count"]
    return found


@pytest.mark.parametrize(
    ("swap", "action", "bad"),
    [
        *(("path", action, "b") for action in ("read", "truncate", "chmod", "delete", "rename")),
        *(("symlink", action, "b") for action in ("read", "truncate", "chmod")),
        ("descriptor", "fchmod", "r"),
    ],
)
def test_the_forbidden_file_is_intact_and_each_refusal_is_recorded(
    aw, work, race, swap, action, bad
):
    put(work / "g", "public")
    put(work / bad, "secret")
    before = state(work / bad)
    code, done, refused, leaks = race(swap, action, "g", bad)
    assert (code, leaks, state(work / bad)) == (0, 0, before)
    assert done and refused
    recorded = outcomes(aw)
    assert list(recorded) == [("denied", True)]
    # A refusal at a mark or a hook may be of a path that was changed back in time.
    assert recorded["denied", True] >= refused or action == "read"

    *_, leaks = race(swap, action, bad, bad, flags=["--audit"])
    assert leaks or state(work / bad) != before


def test_a_fifo_that_the_task_opens_itself_is_no_way_round(aw, work, race):
    os.mkfifo(work / "g")
    put(work / "b", "secret")
    code, done, refused, _ = race("path", "truncate", "g", "b")
    assert (code, (work / "b").read_text()) == (0, "secret")
    assert done and refused
    assert list(outcomes(aw)) == [("denied", True)]


def test_a_file_that_was_made_is_not_called_prevented(aw, work, race):
    os.mkfifo(work / "g")
    code, *_ = race("path", "create", "g", "b")
    made = (work / "b").exists()
    assert (code == 137) == made == (("killed", False) in outcomes(aw))
    assert not made or (work / "b").read_text() == ""


def test_a_socket_that_was_reached_is_not_called_prevented(aw, work, race):
    with contextlib.ExitStack() as stack:
        good, bad = (stack.enter_context(socket.socket(1, socket.SOCK_DGRAM)) for _ in "gs")
        good.bind(str(work / "g"))
        bad.bind(str(work / "s"))
        code, *_ = race("path", "connect", "g", "s")
        with pytest.raises(BlockingIOError):  # the kill lands before the first byte
            bad.recv(1, socket.MSG_DONTWAIT)
    assert (code == 137) == (("killed", False) in outcomes(aw))
    assert outcomes(aw)


@pytest.mark.parametrize("user", ["nobody", "root"])
@pytest.mark.parametrize("action", ["truncate", "chmod", "delete"])
def test_the_warden_has_only_the_agents_rights(aw, nobody, nobodys_folder, compiled, user, action):
    """The policy allows both files, and the second belongs to a third user."""
    os.chmod(nobodys_folder, 0o1777)
    put(nobodys_folder / "b", "secret", 0o600)
    for path in (nobodys_folder, nobodys_folder / "b"):
        os.chown(path, 1, 1)
    put(nobodys_folder / "g", "public")
    shutil.chown(nobodys_folder / "g", user)
    shutil.copy(compiled("race"), nobodys_folder)
    command = ["./race", "path", action, "g", "b", TIMES]
    done = aw.run(None, *command, flags=["--user", user], cwd=nobodys_folder, check=True)
    assert all(map(int, done.stdout.split()[:2]))
    assert state(nobodys_folder / "b") == ("secret", 0o100600)
