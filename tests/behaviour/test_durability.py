"""Nothing is lost or doubled, and nothing forbidden gets through, whatever befalls the daemon."""

import collections
import contextlib
import os
import random
import signal
import socket
import sqlite3
import subprocess
import sys
import time

import pytest

from agentwatch.core.linux import cgroups, syscalls
from tests.support.installation import IN_GUEST, until
from tests.support.scenario import put

pytestmark = pytest.mark.kernel

POLICY = """
version: 1
extends: [builtin:python]
on_forbidden: deny
everywhere:
  allow: {read: [./data, ./stop], exec: [mkdir]}
  forbid: {read: [./data/key]}
tools:
  worker: {allow: {write: [./out]}}
"""
# Each turn opens a name of its own, so every event can be counted.
BUSY = """
import os, select, socket, sys, time, agentwatch
def attempt(action):
    try:
        action()
    except OSError:
        return False
    return True
turn = calls = 0
print("up", flush=True)
while not select.select([0], [], [], 0.002)[0]:
    try:
        with agentwatch.tool_call("worker", {}, call_id=f"c{calls}"):
            calls += 1
            for _ in range(10):
                attempt(lambda: os.open(f"data/n{turn}", os.O_RDONLY))
                turn += 1
            assert attempt(lambda: open("out/f", "w").close())
            assert not attempt(lambda: open("data/key"))
    except agentwatch.Blocked:
        pass
    assert not attempt(lambda: socket.socket().connect(("127.0.0.1", int(sys.argv[1]))))
print(turn, calls)
"""


@pytest.fixture
def listener(work):
    put(work / "data/key", "secret")
    (work / "out").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield str(server.getsockname()[1])
        with pytest.raises(BlockingIOError):
            server.accept()


def start_busy(installation, port, wait="60"):
    run = installation.spawn_python(POLICY, BUSY, port, env={"AGENTWATCH_DAEMON_WAIT": wait})
    assert run.stdout.readline() == "up\n", run.stderr.read()
    return run


def assert_whole(installation, run, work):
    out, err = run.communicate("\n")
    assert run.returncode == 0, err
    turns, calls = map(int, out.split())
    prefix, seen, keys = f"{work}/data/", collections.Counter(), 0
    for event in installation.events(op="read"):
        if event["path"] == prefix + "key":
            keys += event["count"]
        elif event["path"].startswith(prefix):
            turn = int(event["path"].removeprefix(prefix + "n"))
            seen[turn] += event["count"]
            assert event["call"] == f"c{turn // 10}"
    assert turns
    assert seen == collections.Counter(range(turns))
    assert keys == calls
    [record] = installation.runs()[-1:]
    assert (record["lost"], record["exit_code"]) == (0, 0)
    assert all(call["ended"] for call in installation.calls())
    installation.cli("verify", check=True)


@pytest.mark.guest
def test_killing_the_daemon_at_random_moments(own, work, listener):
    chance = random.Random(1)
    run = start_busy(own.start(), listener)
    for _ in range(2 if IN_GUEST else 50):
        time.sleep(chance.uniform(0, 0.15))
        own.kill()
        own.start()
    assert_whole(own, run, work)


def test_a_clean_restart_keeps_the_run_and_leaves_nothing_after_it(own, work, listener):
    run = start_busy(own.start(), listener)
    own.kill(signal.SIGTERM)
    assert own.daemon.returncode == 0
    assert os.path.ismount(own.layout.pins)
    own.start()
    assert_whole(own, run, work)
    own.kill(signal.SIGTERM)
    assert not os.path.exists(own.layout.pins)


def test_a_run_that_ends_while_no_daemon_is_up_is_stored(own, work, listener):
    run = start_busy(own.start(), listener, wait="0.1")
    until(own.calls, "a call")
    own.kill()
    time.sleep(0.3)
    assert_whole(own, run, work)
    assert not os.path.exists(own.layout.pins)


@pytest.mark.guest
def test_reloads_valid_and_broken_under_load(aw, work, listener):
    run = start_busy(aw, listener)
    run_id = aw.runs()[-1]["id"]
    chance = random.Random(2)
    for turn in range(4 if IN_GUEST else 50):
        time.sleep(chance.uniform(0, 0.02))
        broken = turn % 2 == 1
        path = aw.policy(POLICY + ("tools: [" if broken else f"  extra{turn}: {{}}\n"))
        assert aw.ask("reload", run=run_id, policy=str(path), cwd="/")["ok"] != broken
    assert_whole(aw, run, work)


def test_a_reload_narrows_new_calls_and_leaves_open_ones(aw, work):
    put(work / "data/key", "")
    (work / "out").mkdir()
    source = """
    import subprocess, agentwatch
    def make(name):
        print(subprocess.run(["mkdir", "out/" + name], stderr=-1).returncode == 0, flush=True)
    with agentwatch.tool_call("worker", {}):
        make("first")
        input()
        make("open")
    with agentwatch.tool_call("worker", {}):
        make("new")
    """
    run = aw.spawn_python(POLICY, source)
    assert run.stdout.readline() == "True\n"
    wider = aw.cli("policy", "reload", "last", aw.policy(POLICY.replace("./out", ".")))
    assert wider.returncode == 1
    assert "Landlock" in wider.stdout + wider.stderr
    aw.cli("policy", "reload", "last", aw.policy(POLICY.replace("write", "read")), check=True)
    assert run.communicate("\n")[0] == "True\nFalse\n"
    first, second = aw.calls()
    assert first["policy_sha256"] != second["policy_sha256"]


def test_a_module_written_since_the_start_does_not_stop_a_reload(aw, work):
    (work / "data").mkdir()
    (work / "out").mkdir()
    run = aw.spawn_python(POLICY, "print(flush=True); input()")
    run.stdout.readline()
    put(work / "later.py", "")
    aw.cli("policy", "reload", "last", aw.policy(POLICY.replace("write", "read")), check=True)
    named = aw.cli("policy", "reload", "last", aw.policy(POLICY.replace("./stop", "./later.py")))
    assert (named.returncode, "later.py" in named.stderr) == (1, True)
    run.communicate("\n")


def test_a_reload_cannot_turn_a_listing_into_a_read(aw, work):
    (work / "data").mkdir()
    (work / "out").mkdir()
    listing = POLICY.replace("[./data,", "[{path: ./data, names_only: true},")
    run = aw.spawn_python(listing, "print(flush=True); input()")
    run.stdout.readline()
    wider = aw.cli("policy", "reload", "last", aw.policy(POLICY))
    assert (wider.returncode, "Landlock stays" in wider.stderr) == (1, True)
    run.communicate("\n")


def test_a_locked_store_recovers(own, work, listener):
    run = start_busy(own.start(), listener)
    with contextlib.closing(
        sqlite3.connect(own.layout.store, isolation_level=None, timeout=30)
    ) as db:
        db.execute("BEGIN IMMEDIATE")
        until(lambda: own.ask("status")["ring_bytes"] > 20_000, "events to pile up")
        db.execute("ROLLBACK")
    assert_whole(own, run, work)


def test_a_full_disk_is_reported_and_recovers(own, work, listener):
    own.state.mkdir(exist_ok=True)
    syscalls.mount("test", str(own.state), "tmpfs", 0, "size=16m")
    try:
        run = start_busy(own.start(), listener)
        with contextlib.suppress(OSError), (own.state / "filler").open("wb", buffering=0) as filler:
            while filler.write(bytes(4096)):
                pass
        assert "full" in until(lambda: own.ask("status")["store_error"], "the store to stall")
        (own.state / "filler").unlink()
        until(lambda: not own.ask("status")["store_error"], "the store to recover")
        assert_whole(own, run, work)
    finally:
        own.close()
        syscalls.umount(str(own.state), syscalls.MNT_DETACH)


def test_unload_ends_runs_with_or_without_a_daemon(own):
    for daemon_dies in (False, True):
        run = own.start().spawn(*own.run_args(None, "sh", "-c", "echo up; read line"))
        assert run.stdout.readline() == "up\n"
        run_id = own.runs()[-1]["id"]
        if daemon_dies:
            own.kill()
        own.cli("unload", check=True)
        assert run.wait() == 137
        assert not os.path.exists(own.layout.pins)
        assert not os.path.exists(f"{cgroups.own()}/agentwatch-{run_id}")
        assert own.cli("status").returncode == 1
        assert own.runs()[-1]["ended"]


def test_stop_ends_a_run(aw):
    run = aw.spawn(*aw.run_args(None, "sh", "-c", "echo up; read line", flags=["--name", "idle"]))
    assert run.stdout.readline() == "up\n"
    aw.cli("stop", "idle", check=True)
    assert run.wait() == 137
    assert aw.cli("stop", "idle").returncode == 1


def test_a_killed_supervisor_takes_its_run_along(aw):
    run = aw.spawn(*aw.run_args(None, "sh", "-c", "echo up; read line"))
    assert run.stdout.readline() == "up\n"
    run.kill()
    until(lambda: aw.runs()[-1]["ended"], "the run's end")
    until(lambda: not aw.ask("status")["runs"], "the daemon to forget it")
    assert aw.runs()[-1]["exit_code"] == 137


def test_hooks_are_attached_only_while_a_run_exists(own):
    links = f"{own.start().layout.pins}/links"
    until(lambda: not os.listdir(links), "the hooks to go")
    run = own.spawn(*own.run_args(None, "sh", "-c", "echo up; read line"))
    assert run.stdout.readline() == "up\n"
    assert os.listdir(links)
    run.communicate("\n")
    until(lambda: not os.listdir(links), "the hooks to go")


def test_a_second_daemon_is_refused(aw):
    second = subprocess.run(
        [sys.executable, "-m", "agentwatch", "daemon"], env=aw.env, capture_output=True, text=True
    )
    assert (second.returncode, "already serves" in second.stderr) == (2, True)
