"""`stop` and `unload` work whatever else has failed, and nothing hangs on a stuck daemon."""

import contextlib
import os
import pty
import signal
import sqlite3
import sys

import pytest

from tests.support.installation import until

pytestmark = pytest.mark.kernel


def idle(installation, name, *command):
    command = command or ("sh", "-c", "echo up; read line")
    run = installation.spawn(*installation.run_args(None, *command, flags=["--name", name]))
    assert run.stdout.readline() == "up\n"
    return run


def test_a_name_means_the_live_run(aw):
    first, ended = idle(aw, "twin"), idle(aw, "twin")
    ended.communicate("\n")
    assert aw.cli("stop", "last").returncode == 1
    aw.cli("stop", "twin", check=True)
    assert first.wait() == 137

    runs = [idle(aw, name) for name in ("twin", "twin", "twin", "other")]
    ids = [run["id"] for run in aw.runs()[-4:]]
    refused = aw.cli("stop", "twin")
    assert (refused.returncode, [each in refused.stderr for each in ids]) == (2, [1, 1, 1, 0])
    person, terminal = pty.openpty()
    os.write(person, ids[1][:6].encode() + b"\n")
    assert aw.spawn("stop", "twin", stdin=terminal, stderr=terminal).wait() == 0
    os.close(person)
    os.close(terminal)
    assert runs[1].wait() == 137
    assert aw.cli("stop", "twin", "--all").stdout.split()[2::3] == [ids[0], ids[2]]
    assert aw.cli("stop", "--all").stdout.split()[2::3] == [ids[3]]
    assert [run.wait() for run in runs] == [137] * 4
    assert aw.cli("stop", "--all", check=True).stdout == "no run is alive\n"
    assert [aw.cli("stop", *words).returncode for words in ((), ("",), ("nonesuch",))] == [2] * 3


def test_stop_needs_no_store(own):
    first, second = idle(own.start(), "first"), idle(own, "second")
    own.ask("flush")
    with contextlib.closing(sqlite3.connect(own.layout.store, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        own.cli("stop", "first", check=True)
        assert first.wait() == 137
        assert own.cli("stop", "first").returncode == 1
    own.ask("flush")
    own.kill()
    with open(own.layout.store, "wb") as store:
        store.write(b"x" * 4096)
    for side in "-wal", "-shm":
        os.unlink(own.layout.store + side)
    own.cli("stop", "second", check=True)
    assert second.wait() == 137
    refused = own.cli("unload")
    assert (refused.returncode, "is damaged" in refused.stderr) == (1, True)
    os.unlink(own.layout.store)
    own.cli("unload", check=True)
    assert [(run["name"], run["lost_unknown"]) for run in own.runs()] == [("second", True)]


CALLER = """
import agentwatch
print("up", flush=True)
input()
try:
    with agentwatch.tool_call("late", {}):
        print("ran")
except agentwatch.Blocked as blocked:
    print(blocked.reason, flush=True)
input()
"""


def test_nothing_hangs_on_a_stopped_daemon(own, work, request):
    request.addfinalizer(lambda: own.daemon.send_signal(signal.SIGCONT))
    victim, caller = idle(own.start(), "victim"), idle(own, "caller", sys.executable, "-c", CALLER)
    own.ask("flush")
    own.daemon.send_signal(signal.SIGSTOP)
    print(file=caller.stdin, flush=True)
    commands = {
        ("stop", "victim"): 0,
        ("status",): 1,
        ("approvals", "list"): 2,
        ("run", "--", "touch", "started"): 125,
        ("policy", "reload", "caller", "builtin:default"): 2,
    }
    waiting = {own.spawn(*words): status for words, status in commands.items()}
    silent = [own.spawn(word) for word in ("checkpoint", "metrics")]
    for process, status in waiting.items():
        said = "".join(process.communicate())
        assert (process.returncode, "does not answer" in said) == (status, True), said
    assert [process.wait() for process in (victim, *silent)] == [137, 0, 0]
    assert "stopped or stuck" in caller.stdout.readline()

    own.daemon.send_signal(signal.SIGCONT)
    until(lambda: [call["outcome"] for call in own.calls("caller")] == ["blocked"], "the call")
    until(lambda: own.runs(name="victim")[0]["ended"], "the end of the stopped run")
    assert [(run["name"], run["reloads"]) for run in own.runs()] == [("victim", []), ("caller", [])]
    assert not (work / "started").exists()

    own.daemon.send_signal(signal.SIGSTOP)
    assert "is killed" in own.cli("unload", check=True).stderr
    assert (caller.wait(), own.daemon.wait()) == (137, -signal.SIGKILL)
    assert not os.path.exists(own.layout.pins)
    assert all(run["ended"] and not run["lost_unknown"] for run in own.runs())


def test_unload_leaves_nothing_even_if_a_supervisor_wakes_up_later(own):
    runs = [idle(own, "transient") for _ in range(3)]
    runs[0].send_signal(signal.SIGSTOP)
    own.cli("unload", check=True)
    assert not os.path.exists(own.layout.pins)
    log = own.log()
    runs[0].send_signal(signal.SIGCONT)
    assert [run.wait() for run in runs] == [137] * 3
    assert (os.path.exists(own.layout.pins), own.is_up(), own.log()) == (False, None, log)
    assert [run["exit_code"] for run in own.runs()] == [137] * 3
