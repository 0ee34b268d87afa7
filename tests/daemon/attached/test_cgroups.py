"""`attach --cgroup` and `--pid`, on processes that share the machine's files."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from agentwatch.core.linux import cgroups
from agentwatch.sandbox.plan import STARTUP_ARCHIVE
from tests.support.attaching import REFUSED, attach, ended, leftovers
from tests.support.installation import AGENTWATCH, until

pytestmark = pytest.mark.kernel

KILLED = -signal.SIGKILL


def policy(work, port, more=""):
    (work / "secret").write_text("the secret")
    return f"""
        version: 1
        {more}
        unknown_tools: allow
        everywhere:
          allow: {{read: [/], write: [/], exec: [/], connect: [any]}}
          forbid: {{read: [{work}/secret], exec: [/usr/bin/id], connect: ["127.0.0.1:{port}"]}}
    """


@pytest.mark.guest
def test_processes_become_the_runs_and_are_free_after_detach(aw, work, plots, ports):
    good, bad = ports
    cgroup, inner, beside = plots.make("a"), plots.make("a/inner"), plots.make("b")
    first, second, neighbour = (plots.service(each, cwd=work) for each in (cgroup, inner, beside))
    assert first(f"reach({bad})") == "127.0.0.1"
    run, said = attach(aw, "--pid", first.process.pid, policy=policy(work, bad))
    is_lsm = aw.engine == "lsm"
    assert f"has {cgroup.path}, with 2 processes" in said
    assert f"files and Unix sockets: {'refused' if is_lsm else 'only recorded'}" in said

    later = plots.service(plots.make("a/later"), cwd=work)
    for service in (first, second, later):
        assert service(f"[reach({good}), 0]") == ["127.0.0.1", 0]
        assert service(f"reach({bad})") == REFUSED
        # No policy has said `kill`, so what cannot be refused goes through.
        assert service("read('secret')") == (REFUSED if is_lsm else "the secret")
    assert first("sh('/usr/bin/id')") == (126 if is_lsm else 0)
    assert neighbour(f"[reach({bad}), read('secret')]") == ["127.0.0.1", "the secret"]
    reads = aw.breaches(run, path=work / "secret")
    assert {e["pid"] for e in reads} == {each.process.pid for each in (first, second, later)}
    assert {(e["outcome"], e["prevented"], e["program"]) for e in reads} == {
        ("denied" if is_lsm else "ok", is_lsm, os.path.realpath(sys.executable))
    }
    assert f"run {run} is attached to {cgroup.path}" in aw.cli("status").stdout

    aw.cli("detach", run, "--why", "enough", check=True)
    for service in (first, second, later):
        assert service(f"[reach({bad}), read('secret'), sh('id')]") == [
            "127.0.0.1",
            "the secret",
            0,
        ]
    record = ended(aw, run)
    assert (record["attached"], record["detached_by"]) == (cgroup.path, "root")
    assert len(aw.breaches(run, path=work / "secret")) == 3
    assert aw.cli("detach", run).returncode == 1


def test_a_policy_that_says_kill_kills_and_the_run_ends_with_its_processes(aw, work, plots, ports):
    service = plots.service(cgroup := plots.make("a"), cwd=work)
    text = policy(work, ports[1], "on_forbidden: kill")
    run, _ = attach(aw, "--cgroup", cgroup.name, policy=text)
    assert service("sh('exec cat secret')") == KILLED
    assert service(f"reach({ports[1]})") == REFUSED  # an orchestrator survives a refusal
    service.do("import atexit; atexit.register(os._exit, 7)")
    service.end()
    assert ended(aw, run)["exit_code"] == 7
    assert os.path.isdir(cgroup.path)


@pytest.mark.guest
def test_an_honest_service_goes_on_with_no_policy(aw, work, plots, tmp_path):
    service = plots.service(cgroup := plots.make("a"), cwd=work)
    run, _ = attach(aw, "--cgroup", cgroup.path)
    service.do(f"""
import tempfile, shutil, ctypes
write({str(tmp_path / "log")!r})
write("draft"), os.rename("draft", "result")
shutil.rmtree(tempfile.mkdtemp())
for name in ("\\0test-{run}", {str(tmp_path / "socket")!r}):
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind(name), server.listen(), client.connect(name)
with socket.create_server(("127.0.0.1", 0)) as server:
    reach(server.getsockname()[1])
os.mkdir({cgroup.path + "/worker"!r})
assert sh("unshare --mount true && ls / | sort") == 0
""")
    assert aw.events(run, op="write", path=tmp_path / "log")
    assert aw.breaches(run) == []
    changes = aw.cli("changes", "--run", run).stdout
    assert "./draft -> ./result  (cannot be undone: the run was attached" in changes
    refused = aw.cli("undo", "--run", run, "--yes")
    assert refused.returncode == 2 and "was attached" in refused.stderr
    assert f"attached to {cgroup.path}" in " ".join(aw.cli("report", "--run", run).stdout.split())
    aw.cli("detach", run, check=True)


def test_a_32_bit_program_works_and_its_run_says_that_it_was_not_seen(aw, work, plots):
    if os.uname().machine != "x86_64":
        pytest.skip("engine: the program is for x86")
    source = ".globl _start\n_start: mov $1, %eax; mov $5, %ebx; int $0x80\n"  # exit(5)
    build = ["cc", "-m32", "-nostdlib", "-static", "-xassembler", "-", "-o", work / "old"]
    subprocess.run(build, input=source, text=True, check=True)
    service = plots.service(cgroup := plots.make("a"), cwd=work)
    if service("sh('./old')") != 5:
        pytest.skip("engine: this kernel runs no 32-bit programs")
    run, _ = attach(aw, "--cgroup", cgroup.path)
    assert service("sh('./old')") == 5
    aw.cli("detach", run, check=True)
    assert "32-bit" in ended(aw, run)["gaps"][0]["cause"]


def test_calls_reach_the_daemon_only_from_the_run(aw, work, plots, ports):
    env = os.environ | {"AGENTWATCH_OPTIONAL": "1"}
    service = plots.service(cgroup := plots.make("a"), cwd=work, env=env)
    neighbour = plots.service(plots.make("b"), cwd=work)
    for each in (service, neighbour):
        each.do("import agentwatch\n@agentwatch.tool\ndef note(path): return write(path)")
    assert service("note('before')") == 7
    run, _ = attach(aw, "--cgroup", cgroup.path, policy=policy(work, ports[1]))
    assert service("note('during')") == 7
    assert service(f"sh('{AGENTWATCH} call shell -- touch by-shell')") == 0
    assert service(f"os.path.isfile({STARTUP_ARCHIVE!r})")
    assert neighbour("note('beside')") == "Blocked" and "in no run" in neighbour("last")
    # A name like the run's own gives no right to its socket.
    named = plots.service(plots.make(f"agentwatch-{run}"))
    named.do("from agentwatch.core import wire")
    asking = f"wire.ask(wire.connect({aw.layout.run_socket!r}), {{'op': 'settled'}})"
    assert named(asking) in ("ConnectionResetError", "BrokenPipeError")
    assert service(f"sh('{AGENTWATCH} --state-dir {aw.state} detach {run}')") == 2

    aw.cli("detach", run, check=True)
    assert service("note('after')") == 7
    written = {e["path"]: e["tool"] for e in aw.events(run, op="write") if str(work) in e["path"]}
    assert written == {f"{work}/during": "note", f"{work}/by-shell": "shell"}
    again, _ = attach(aw, "--cgroup", cgroup.path, policy=policy(work, ports[1]))
    assert service("note('again')") == 7
    assert [call["tool"] for call in aw.calls(again)] == ["note"]
    aw.cli("detach", again, check=True)


def test_an_empty_cgroup_waits_for_processes_and_takes_reloads_and_a_stop(aw, work, plots, ports):
    good, bad = ports
    cgroup = plots.make("a")
    run, said = attach(aw, "--cgroup", cgroup.path, "--name", "empty", policy=policy(work, bad))
    assert "lasts until that is removed" in said
    service = plots.service(cgroup, cwd=work)
    assert service(f"reach({bad})") == REFUSED
    aw.cli("policy", "reload", run, aw.policy(policy(work, good)), check=True)
    assert (service(f"reach({bad})"), service(f"reach({good})")) == ("127.0.0.1", REFUSED)
    proxied = aw.policy("version: 1\nevery_tool: {allow: {http: ['GET https://a.test/']}}")
    refused = aw.cli("policy", "reload", run, proxied)
    assert refused.returncode == 1 and "need the egress proxy" in refused.stderr

    aw.cli("stop", "empty", check=True)
    assert service.process.wait() == KILLED
    assert ended(aw, run)["stopped_by"] == "root"
    again, _ = attach(aw, "--cgroup", cgroup.path)
    os.rmdir(cgroup.path)
    assert ended(aw, again)["stopped_by"] is None


def test_it_outlives_a_daemon_and_a_spooler_and_unload_sets_it_free(own, work, plots, ports):
    bad = ports[1]
    service = plots.service(cgroup := plots.make("a"), cwd=work)
    assert "needs a standing daemon" in own.cli("attach", "--cgroup", cgroup.path).stderr
    run, _ = attach(own.start(), "--cgroup", cgroup.path, policy=policy(work, bad))
    home = cgroups.Cgroup(f"{cgroups.folder_of('/')}/agentwatch-{run}.spooler")
    (first,) = home.pids()
    os.kill(first, signal.SIGKILL)
    until(lambda: set(home.pids()) - {first}, "another spooler")

    own.kill()
    assert service(f"reach({bad})") == REFUSED
    long_name = work.joinpath(*["d" * 250] * 14)
    long_name.mkdir(parents=True)
    flood = f"for _ in range(4000): os.close(os.open({str(long_name)!r}, os.O_RDONLY))"
    service.do(flood)  # more than a ring holds
    own.start()
    service.do("import agentwatch\nwith agentwatch.tool_call('note', {}): write('noted')")
    assert [event["tool"] for event in own.events(run, path=work / "noted")] == ["note"]
    assert sum(event["count"] for event in own.events(run, path=long_name)) == 4000
    assert len(own.breaches(run, port=bad)) == 1

    # With neither, the kernel stops a process that fills the ring.
    own.kill()
    home.kill()
    home.wait_empty(60)
    print(f"[do({flood!r}), 0]", file=service.process.stdin, flush=True)
    until(lambda: ") T " in Path(f"/proc/{service.process.pid}/stat").read_text(), "the brake")
    assert "its processes live on" in own.cli("unload", check=True).stderr
    assert service.process.stdout.readline() == "[null, 0]\n"
    assert service(f"reach({bad})") == "127.0.0.1"
    (record,) = own.runs()
    assert (record["detached_by"], record["lost"], record["lost_unknown"]) == ("root", 0, False)
    assert not home.exists()


def test_a_later_cgroup_of_the_same_name_is_not_the_runs(own, plots):
    service = plots.service(cgroup := plots.make("a"))
    run, _ = attach(own.start(), "--cgroup", cgroup.path)
    own.kill()
    service.end()
    os.rmdir(cgroup.path)
    successor = plots.service(plots.make("a"))
    assert own.cli("stop", run).returncode == 1
    assert ended(own.start(), run)["ended"]
    assert successor("1") == 1
    until(lambda: not leftovers(own), "an idle daemon")


def test_the_daemons_cgroup_and_other_runs_are_refused(own, work, plots):
    """All that a failing guard could attach here is the test's own."""
    home, taken = plots.make("above/daemon"), plots.make("outer/taken")
    inner, starter = plots.make("outer/taken/inner"), plots.make("starter")
    own.start()
    home.take(own.daemon.pid)
    run, _ = attach(own, "--cgroup", taken.path)
    command = [*plots.entering(starter), AGENTWATCH, "run", "--", "sh", "-c", "echo; read line"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=own.env, cwd=work, **pipes) as started:
        started.stdout.readline()
        other = own.runs()[-1]["id"]
        for flags, cause in [
            (("--cgroup", home.path), "the daemon's own cgroup"),
            (("--pid", own.daemon.pid), "the daemon's own cgroup"),
            (("--cgroup", os.path.dirname(home.path)), "or lies above that"),
            (("--cgroup", taken.path), f"already the cgroup of run {run}"),
            (("--cgroup", inner.path), f"lies in the cgroup of run {run}"),
            (("--cgroup", os.path.dirname(taken.path)), f"holds the cgroup of run {run}"),
            (("--cgroup", f"{starter.path}/agentwatch-{other}"), f"the cgroup of run {other}"),
            (("--cgroup", starter.path), f"holds the cgroup of run {other}"),
            (("--cgroup", f"{plots.top.path}/missing"), "no such cgroup"),
            (("--cgroup", work), "no folder of cgroup v2"),
            (("--pid", 1 << 23), "there is no process"),
            ((), "give one of"),
        ]:
            refused = own.cli("attach", *flags)
            assert refused.returncode == 2 and cause in refused.stderr, refused.stderr
        assert "agentwatch stop" in own.cli("detach", other).stderr
    assert len(own.runs()) == 2
    own.cli("unload", check=True)
