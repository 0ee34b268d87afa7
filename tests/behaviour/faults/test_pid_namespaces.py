"""The daemon and `run` in PID namespaces of their own: it works, or is refused with the cause."""

import os
import signal
import subprocess

import pytest

from tests.support import wardens
from tests.support.installation import until
from tests.support.scenario import put

pytestmark = [pytest.mark.kernel, pytest.mark.slow]

UNSHARE = ["unshare", "--pid", "--fork", "--kill-child=TERM"]
INSIDE = [*UNSHARE, "--mount-proc"]


def within(own, prefix, *args):
    command = [*prefix, own.program, *map(str, args)]
    return subprocess.run(command, env=own.env, cwd=own.work, capture_output=True, text=True)


def test_both_in_the_same_namespace(own, work):
    put(work / ".env", "secret")
    call = ("agentwatch", "call", "t", "--", "sh", "-c", "cat .env; echo $? > status")
    done = within(own, INSIDE, *own.run_args(None, *call))
    assert (done.returncode, done.stdout, (work / "status").read_text()) == (0, "", "1\n")
    [breach] = own.breaches()
    assert (breach["tool"], breach["path"], breach["prevented"]) == ("t", str(work / ".env"), True)


@pytest.mark.parametrize(
    ("prefix", "cause"),
    [(INSIDE, "the daemon is in another PID namespace"), (UNSHARE, "/proc does not show")],
)
def test_a_run_in_a_namespace_of_its_own_is_refused(own, work, prefix, cause):
    done = within(own.start(), prefix, *own.run_args(None, "touch", "ran"))
    assert done.returncode == 125 and cause in done.stderr
    assert not (work / "ran").exists() and own.runs() == []


def test_a_daemon_in_a_namespace_of_its_own_tells_those_outside(own, work):
    with subprocess.Popen([*INSIDE, own.program, "daemon"], env=own.env) as outer:
        try:
            until(lambda: os.path.exists(own.layout.operator_socket), "the daemon")
            for args in (own.run_args(None, "touch", "ran"), ["status"]):
                done = own.cli(*args)
                assert done.returncode and "in another PID namespace" in done.stdout + done.stderr
        finally:
            with open(f"/proc/{outer.pid}/task/{outer.pid}/children") as children:
                os.kill(int(children.read()), signal.SIGTERM)
    assert not (work / "ran").exists()


def test_a_daemon_leaves_alone_the_runs_of_another_namespace(own):
    run = wardens.start(own.start())
    own.kill()
    done = within(own, INSIDE, "daemon")
    assert done.returncode and "started in another PID namespace" in done.stderr
    assert wardens.tell(run, "1 + 1") == "2"
    run.communicate()
    assert own.runs()[0]["exit_code"] == 0
