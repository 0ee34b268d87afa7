"""What follows a breach, and for whom."""

import os
import socket
import subprocess

import pytest

from agentwatch.core.linux import cgroups
from tests.support.scenario import put

pytestmark = pytest.mark.kernel

POLICY = """
version: 1
extends: [builtin:python]
on_forbidden: {}
everywhere:
  allow: {{exec: [sh, cat, sleep, ln], write: [.]}}
  forbid: {{read: [./key], exec: [touch], connect: [loopback]}}
tools: {{shell: {{}}}}
"""
AGENT = """
import subprocess, sys, agentwatch
with agentwatch.tool_call("shell", {}, call_id="bad"):
    idle = subprocess.Popen(["sleep", "600"])
    command = sys.argv[1] + "; echo $?; read line"
    shell = subprocess.Popen(command, shell=True, stdin=-1, stdout=-1, text=True)
    said = shell.stdout.readline().strip()
    if sys.argv[2] in ("kill_call", "kill_run"):
        said = idle.wait(), shell.wait()
print(said, idle.poll())
with agentwatch.tool_call("shell", {}, call_id="next"):
    print(subprocess.run(["cat", "note"], capture_output=True, text=True).stdout)
"""


@pytest.fixture
def files(work):
    put(work / "key", "secret\n")
    put(work / "note", "on we go")


@pytest.mark.parametrize(
    ("response", "printed", "outcome"),
    [
        ("deny", "1 None\non we go\n", "denied"),
        ("kill", "137 None\non we go\n", "killed"),
        pytest.param("kill_call", "(-9, -9) -9\non we go\n", "killed", marks=pytest.mark.guest),
        pytest.param("kill_run", "", "killed", marks=pytest.mark.guest),
    ],
)
def test_each_response(aw, files, response, printed, outcome):
    done = aw.python(POLICY.format(response), AGENT, "cat key", response)
    assert (done.stdout, done.returncode) == (printed, 137 if response == "kill_run" else 0)
    [breach] = aw.breaches()
    assert (breach["call"], breach["outcome"], breach["prevented"]) == ("bad", outcome, True)


def test_a_response_also_follows_a_breach_that_only_the_resolved_path_shows(aw, files):
    done = aw.python(POLICY.format("kill_run"), AGENT, "ln -s key k; cat k", "kill_run")
    assert (done.stdout, done.returncode) == ("", 137)


@pytest.mark.guest
def test_audit_gives_the_same_verdicts_and_stops_nothing(aw, work, files):
    done = aw.python(POLICY.format("kill_run"), AGENT, "touch made; cat key", "", flags=["--audit"])
    assert done.stdout == "secret None\non we go\n"
    assert (work / "made").exists()
    found = [(e["op"], e["outcome"], e["prevented"]) for e in aw.breaches()]
    assert found == [("exec", "ok", False), ("read", "ok", False)]


@pytest.mark.guest
def test_kill_spares_the_orchestrator_when_the_kernel_refused(aw, files):
    source = """
    import socket, agentwatch
    for action in (lambda: open("key"), lambda: socket.socket().connect(("127.0.0.1", 9))):
        try:
            agentwatch.tool(name="shell")(action)()
        except PermissionError:
            print("refused")
    """
    done = aw.python(POLICY.format("kill"), source)
    assert (done.stdout, done.returncode) == ("refused\nrefused\n", 0)
    assert [event["outcome"] for event in aw.breaches()] == ["denied", "denied"]


@pytest.mark.guest
def test_a_process_outside_the_run_is_never_recorded_refused_or_killed(aw, work, files):
    run = aw.spawn(*aw.run_args(POLICY.format("kill_run"), "sh", "-c", "echo up; read line"))
    assert run.stdout.readline() == "up\n"
    outsider = subprocess.Popen("touch made && cat key", shell=True, cwd=work, stdout=-1, text=True)
    assert outsider.communicate()[0] == "secret\n"
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
    run.communicate("\n")
    assert run.returncode == 0
    assert {event["program"] for event in aw.events()} == {os.path.realpath("/bin/sh")}
    assert aw.breaches() == []


def test_a_process_put_into_the_runs_cgroup_is_killed(aw, work):
    run = aw.spawn(*aw.run_args(None, "sh", "-c", "echo up; read line"))
    assert run.stdout.readline() == "up\n"
    procs = f"{cgroups.own()}/agentwatch-{aw.runs()[-1]['id']}/cgroup.procs"
    stranger = subprocess.run(f"echo 0 > {procs}; : > made", shell=True, cwd=work)
    assert stranger.returncode == -9
    assert not (work / "made").exists()
