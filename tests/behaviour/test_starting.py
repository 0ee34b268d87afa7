"""Whatever keeps a run from being protected keeps it from starting, and says how to mend it."""

import json
import os
import subprocess
import sys

import pytest

from agentwatch.core.linux import cgroups
from tests.support.installation import ENGINE, until

pytestmark = pytest.mark.kernel


def assert_not_started(done, work, *words):
    assert done.returncode == 125, done.stderr
    assert "Traceback" not in done.stderr
    assert all(word in done.stderr for word in words), done.stderr
    assert not (work / "started").exists()


def test_a_bad_policy(own, work):
    done = own.run("version: 1\neverywere: {}\n", "touch", "started")
    assert_not_started(done, work, ".yaml:2", "everywhere")
    assert not os.path.exists(own.layout.pins)


def test_a_missing_command(own, work):
    assert_not_started(own.run(None, "no-such-program"), work, "no-such-program", "Install")


def test_no_daemon_where_one_is_required(own, work):
    done = own.run(None, "touch", "started", flags=["--require-daemon"])
    assert_not_started(done, work, "agentwatch daemon")


@pytest.mark.parametrize(
    ("lack", "remedy"),
    [
        ("libbpf._LIBRARY = 'libbpf.so.0.missing'", "apt-get install libbpf1"),
        ("loader.BTF = '/missing'", "--engine bcc"),
        (
            "os.uname = lambda u=os.uname(): os.uname_result((*u[:2], '5.15.0', *u[3:]))",
            "6.1 or newer",
        ),
    ],
)
def test_a_missing_prerequisite_of_the_daemon(own, lack, remedy):
    done = start_daemon_lacking(own, lack)
    _, err = done.communicate()
    assert (done.returncode, remedy in err, "Traceback" in err) == (2, True, False), err
    assert not os.path.exists(own.layout.pins)


def test_no_landlock(own, work):
    own.daemon = start_daemon_lacking(own, "landlock.abi = lambda: 0")
    until(own.is_up, "the daemon")
    assert_not_started(own.run(None, "touch", "started"), work, "Landlock", "lsm=")
    assert own.run(None, "touch", "started", flags=["--audit"]).returncode == 0
    own.daemon.terminate()
    own.daemon.communicate()


def start_daemon_lacking(own, lack):
    source = (
        "import os; from agentwatch.core import landlock\n"
        "from agentwatch.kernel import libbpf, loader"
        f"\n{lack}\nfrom agentwatch.cli.main import main; main()"
    )
    command = [sys.executable, "-c", source, "daemon", "--engine", "tracepoint"]
    return subprocess.Popen(command, env=own.env, stderr=subprocess.PIPE, text=True)


@pytest.mark.guest
def test_doctor_and_require_prevention_follow_the_machine(aw, work):
    found = json.loads(aw.cli("doctor", "--json", check=True).stdout)
    assert found["engine"] == aw.engine and found["warden"]
    assert ENGINE in ("auto", aw.engine)
    refuses_all = set(found["actions"].values()) == {"refused"}
    assert refuses_all == (aw.engine == "lsm")
    if refuses_all:
        with open("/proc/cmdline") as line:
            named = next((word for word in line.read().split() if word.startswith("lsm=")), "")
        assert not named or found["attached_as"] == ("lsm" if "bpf" in named else "fmod_ret")
    aw.run(None, "touch", "started", flags=["--require-prevention"], check=True)
    assert (work / "started").exists()


def test_a_caller_in_a_service_named_after_agentwatch_is_no_agent(aw):
    service = cgroups.create(cgroups.own(), f"agentwatch-crew{os.getpid()}.service")
    try:
        enter = f"echo 0 > {service.path}/cgroup.procs && exec agentwatch run -- echo ran"
        assert subprocess.check_output(enter, shell=True, env=aw.env, cwd=aw.work) == b"ran\n"
    finally:
        service.remove()


def test_doctor_without_a_daemon_leaves_nothing(own):
    assert "Engine:" in own.cli("doctor", check=True).stdout
    assert not own.state.exists() or not (own.state / "bpf").exists()
