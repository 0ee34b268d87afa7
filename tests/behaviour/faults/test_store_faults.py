"""The store's and the clock's cells of the fault matrix in docs/faults.md.

In each the record is exact or marked, and the forbidden file stays unread.
"""

import contextlib
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest

from agentwatch.core.linux import cgroups
from agentwatch.kernel import loader
from agentwatch.records import times
from tests.support.disks import SmallDisk
from tests.support.installation import until
from tests.support.scenario import put

pytestmark = pytest.mark.kernel

POLICY = """
version: 1
extends: [builtin:python]
on_forbidden: deny
undo: false
everywhere:
  allow: {read: [./data]}
  forbid: {read: [./data/key]}
tools:
  worker: {}
  careful: {approval: {timeout: 60s}}
"""
# For each line `TOOL NAME`: a call that opens a file of that name, and tries the forbidden one.
AGENT = """
import contextlib, sys, agentwatch
print("up", flush=True)
for tool, name in map(str.split, sys.stdin):
    try:
        call = agentwatch.tool_call(tool, {}, call_id=name)
        with contextlib.nullcontext() if tool == "-" else call:
            with contextlib.suppress(OSError):
                open("data/" + name)
            with contextlib.suppress(OSError):
                print(open("data/key").read(), flush=True)
        print("done", flush=True)
    except agentwatch.Blocked as blocked:
        print("blocked:", blocked.reason, flush=True)
"""


class Agent:
    def __init__(self, installation):
        put(installation.work / "data/key", "LEAKED")
        self.installation, self.names = installation, []
        self.process = installation.spawn_python(POLICY, AGENT)
        assert self.process.stdout.readline() == "up\n", self.process.stderr.read()
        (self.id,) = installation.ask("status")["runs"]

    def send(self, name, tool="worker"):
        print(tool, name, file=self.process.stdin, flush=True)

    def act(self, name, tool="worker"):
        self.send(name, tool)
        assert self.process.stdout.readline() == "done\n"
        self.names.append(name)

    def finish(self):
        out, err = self.process.communicate("")
        assert (self.process.returncode, out) == (0, ""), err
        return err

    def stored(self):
        """The names that have their event, each with its call."""
        prefix = f"{self.installation.work}/data/"
        found = [
            e for e in self.installation.events(self.id) if e.get("path", "").startswith(prefix)
        ]
        return [(e["path"].removeprefix(prefix), e["call"]) for e in found]

    def assert_exact(self):
        calls = {call["id"]: call["complete"] for call in self.installation.calls(self.id)}
        expected = [(p, n if n in calls else None) for n in self.names for p in (n, "key")]
        assert self.stored() == expected
        assert all(calls.values())
        (run,) = self.installation.runs(id=self.id)
        assert (run["lost"], run["lost_unknown"], bool(run["ended"])) == (0, False, True)
        assert "INCOMPLETE" not in self.installation.cli("verify", check=True).stdout

    def assert_marked(self):
        (run,) = self.installation.runs(id=self.id)
        assert run["lost_unknown"] and run["gaps"]
        assert self.id in self.installation.cli("verify", check=True).stdout


@pytest.fixture
def disk(own):
    with SmallDisk(own.state, 24) as disk:
        yield disk
        disk.clear()
        own.close()


@contextlib.contextmanager
def locked(installation):
    with contextlib.closing(sqlite3.connect(installation.layout.store, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


def assert_shown(installation, kind):
    """At the first look, with no record waiting to bring it to light."""
    status = json.loads(installation.cli("status", "--json").stdout)
    assert (status["store_fault"], bool(status["store_error"])) == (kind, True), status
    metrics = installation.cli("metrics", check=True).stdout
    assert f'agentwatch_store_fault{{kind="{kind}"}} 1' in metrics


def cut_the_power(installation, agent):
    """Only the disk is left."""
    live = json.loads(Path(installation.layout.live, agent.id + ".json").read_text())
    agent.process.send_signal(signal.SIGSTOP)
    installation.kill()
    agent.process.kill()
    agent.process.wait()
    cgroups.Cgroup(live["cgroup"]).remove()
    loader.unmount(installation.layout.pins)


def test_a_locked_store(own):
    agent = Agent(own.start())
    agent.act("before")
    own.ask("flush")
    with locked(own):
        assert_shown(own, "locked")
        agent.act("during")
        assert "is locked" in own.cli("status").stdout
    until(lambda: not own.ask("status")["store_error"], "the store to recover")
    agent.finish()
    agent.assert_exact()


def test_a_full_disk_and_an_unload_that_would_discard_a_breach(own, disk):
    agent = Agent(own.start())
    agent.act("before")
    own.ask("flush")
    disk.fill()
    assert_shown(own, "full")
    agent.act("during", tool="-")
    for daemon_dies in False, True:
        if daemon_dies:
            own.kill()
        refused = own.cli("unload")
        assert (refused.returncode, "is full" in refused.stderr) == (1, True), refused.stderr
        assert agent.process.wait() == 137
        assert os.path.ismount(own.layout.pins)
    assert_shown(own, "full")
    disk.clear()
    own.cli("unload", check=True)
    assert not os.path.exists(own.layout.pins)
    agent.assert_exact()


def test_a_forced_unload_leaves_a_mark(own):
    agent = Agent(own.start())
    own.ask("flush")
    with locked(own):
        agent.act("during")
        assert "discarded" in own.cli("unload", "--force", check=True).stderr
        assert not os.path.exists(own.layout.pins)
    own.start()
    agent.assert_marked()
    assert [call["complete"] for call in own.calls()] == [False]


def test_a_read_only_disk(own, disk):
    """Linux lets only an error make a mount read-only while a file on it is open for writing."""
    agent = Agent(own.start())
    agent.act("before")
    own.kill()
    agent.act("during", tool="-")
    with disk.read_only():
        assert_shown(own, "read_only")
        assert "Read-only" in own.cli("daemon").stderr
        agent.act("still", tool="-")
    own.start()
    agent.act("after")
    agent.finish()
    agent.assert_exact()


def delete(store):
    for side in "", "-wal", "-shm":
        os.unlink(store + side)


def replace(store):
    Path(store + ".other").write_text("another file")
    os.rename(store + ".other", store)


def test_a_store_that_is_taken_away_is_put_back_whole(own):
    agent, store = Agent(own.start()), own.layout.store
    follower = own.spawn("calls", "--follow", "--json", "--run", agent.id)
    for name, kind, harm in (
        ("file", "deleted", os.unlink),
        ("replaced", "replaced", replace),
        ("all", "deleted", delete),
        ("log", "deleted", lambda store: os.unlink(store + "-wal")),
    ):
        agent.act("before-" + name)
        while json.loads(follower.stdout.readline())["id"] != "before-" + name:
            pass
        harm(store)
        assert own.ask("status")["store_fault"] == kind
        agent.act("after-" + name)
        own.ask("flush")
    assert_shown(own, "deleted")
    for folder in own.layout.keys, own.layout.live:
        shutil.rmtree(folder)
    delete(store)
    agent.act("last")
    own.ask("flush")
    own.cli("stop", agent.id, check=True)
    assert agent.process.wait() == 137
    agent.assert_exact()
    (aside,) = own.state.glob("events.db.replacement-*")
    assert aside.read_text() == "another file"


def test_a_damaged_store_is_set_aside_and_the_run_goes_on_marked(own):
    agent, store = Agent(own.start()), own.layout.store
    for count, how in enumerate(("garbage", "a page", "an earlier copy"), 1):
        with contextlib.closing(sqlite3.connect(store)) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            earlier = subprocess.check_output(["cat", store])  # a close here would drop the locks
            agent.act("before")
            own.ask("flush")
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            sql = "SELECT (rootpage - 1) * 2048 FROM sqlite_master WHERE name = 'event_rows'"
            (page,) = db.execute(sql).fetchone()
        own.ask("status")
        with open(store, "r+b" if how == "a page" else "wb") as file:
            file.seek(page if how == "a page" else 0)
            file.write(earlier if how == "an earlier copy" else b"\xff" * 2048)
        assert own.ask("status")["store_fault"] == "corrupt"
        agent.act("after")
        assert agent.stored() == [("after", "after"), ("key", "after")], how
        assert len(list(own.state.glob("events.db.damaged-*[Z+]"))) == count
    assert_shown(own, "corrupt")
    assert "may be missing" in agent.finish()
    assert "took the place of store" in own.cli("verify").stdout
    agent.assert_marked()


def test_a_store_that_is_deleted_while_no_daemon_is_up(own):
    agent = Agent(own.start())
    agent.act("before")
    own.ask("flush")
    own.kill()
    delete(own.layout.store)
    agent.act("during", tool="-")
    own.start()
    agent.act("after")
    agent.finish()
    agent.assert_marked()
    assert [name for name, _ in agent.stored()] == ["during", "key", "after", "key"]


def test_a_power_cut(own):
    agent = Agent(own.start())
    agent.act("stored")
    own.ask("flush")
    with locked(own):
        agent.act("spooled")
        until(lambda: list(Path(own.layout.live).glob("*.spool/*")), "the spool")
        until(lambda: any(b"spooled" in p.read_bytes() for p in own.state.glob("live/*.spool/*")))
        assert {p.stat().st_mode & 0o077 for p in own.state.glob("live/*.spool/*")} == {0}
        agent.act("gone")
        cut_the_power(own, agent)
    live = Path(own.layout.live, agent.id + ".json")
    kept = json.loads(live.read_text())
    live.write_text(json.dumps(kept | {"booted": kept["booted"] - 3600 * times.SECOND}))
    own.start()
    agent.assert_marked()
    calls = {call["id"]: call["complete"] for call in own.calls()}
    assert calls == {"stored": True, "spooled": False, "gone": False}
    assert ("spooled", "spooled") in agent.stored()
    (saved,) = own.events(path=own.work / "data/spooled")
    assert 3500 < time.time() - times.parse(saved["time"]) / times.SECOND < 3700
    for command in (
        ("runs",),
        ("calls",),
        ("report",),
        ("export", "--format", "csv", "--only", "runs"),
    ):
        said = own.cli(*command).stdout.lower()
        assert any(word in said for word in ("may be missing", "incomplete", "lost_unknown")), said
    assert not any(own.state.glob(f"live/{agent.id}*"))


def test_a_power_cut_that_tears_the_runs_file_too(own):
    agent = Agent(own.start())
    own.ask("flush")
    with locked(own):
        agent.act("gone")
        cut_the_power(own, agent)
    Path(own.layout.live, agent.id + ".json").write_text("")
    own.start()
    agent.assert_marked()
    assert [call["complete"] for call in own.calls()] == [False]


# The daemon, with a clock and a disk that files beside it control.
RIGGED = """
import os, sys, time
from agentwatch.cli.main import main
from agentwatch.store.write.writer import Writer
folder, real, append = sys.argv.pop(1), time.time_ns, Writer.append
def shifted():
    return real() + int(os.readlink(folder + "/shift")) * 10**9
def slowly(*arguments):
    while os.path.exists(folder + "/slow"):
        time.sleep(0.05)
    append(*arguments)
time.time_ns, time.time, Writer.append = shifted, lambda: shifted() / 1e9, slowly
main()
"""


def shift(installation, seconds):
    (installation.folder / "next").symlink_to(str(seconds))
    (installation.folder / "next").rename(installation.folder / "shift")


@pytest.fixture
def rigged(own):
    shift(own, 0)
    command = [sys.executable, "-c", RIGGED, own.folder, "daemon", "--keep-for", "40s"]
    with (own.folder / "daemon.out").open("ab") as log:
        own.daemon = subprocess.Popen(command, env=own.env, stderr=log)
    until(own.is_up, "the daemon")
    return own


def test_a_slow_disk(rigged):
    agent = Agent(rigged)
    (rigged.folder / "slow").touch()
    agent.act("first", tool="-")
    agent.act("second")
    assert rigged.ask("status")["store_fault"] == "slow"
    (rigged.folder / "slow").unlink()
    agent.finish()
    agent.assert_exact()


def test_a_clock_that_jumps(rigged):
    agent, year = Agent(rigged), 365 * 86400
    agent.act("before")
    agent.send("waiting", tool="careful")
    until(lambda: rigged.ask("approvals")["approvals"], "the call to wait")
    shift(rigged, year)
    time.sleep(2.5)  # for a prune by age, and for the approval's time-out
    rigged.cli("approvals", "approve", "waiting", check=True)
    assert agent.process.stdout.readline() == "done\n"
    agent.names.append("waiting")
    shift(rigged, 0)
    agent.act("after")
    agent.finish()
    agent.assert_exact()
