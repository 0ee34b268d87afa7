"""A real run's changes in the chain, its summary, and what is kept of its files."""

import os
import signal
import stat
from pathlib import Path

import pytest

from agentwatch.store.query.reader import Reader
from tests.support.installation import until
from tests.support.shelves import sha256
from tests.support.stores import lines, sql, verified

pytestmark = pytest.mark.kernel

TOKEN = "ghp_" + "a1" * 18
SECRET = b"what only this file held\n"


def in_a_call(script, call="c1"):
    return f"agentwatch call shell --id {call} -- sh -c '{script}'"


def stored(aw, run="last"):
    with Reader(aw.layout) as reader:
        return [change.to_json() for change in reader.changes(run=run)]


def kept(aw):
    return list(Path(aw.layout.undo, "contents").iterdir())


def test_changes_are_on_record_and_contents_are_not(own, work):
    (work / "edited").write_bytes(b"old\n")
    for name in "gone", "twin", TOKEN, os.fsdecode(b"\xff"):
        (work / name).write_bytes(SECRET)
    first = in_a_call("echo new > edited; touch scrap; rm scrap gone twin ghp_*")
    done = own.run(None, "sh", "-c", f"{first}; mkdir made; rm ?")
    run = own.runs()[0]["id"]
    assert "agentwatch: changed 5 files (1 modified, 4 deleted) and 1 folder\n" in done.stderr
    assert f"`agentwatch undo --run {run}` takes them back" in done.stderr
    changes = {Path(change["path"]).name: change for change in stored(own)}
    assert {name: (c["change"], c["call"]) for name, c in changes.items()} == {
        "edited": ("modified", "c1"),
        "gone": ("deleted", "c1"),
        "twin": ("deleted", "c1"),
        "[redacted]": ("deleted", "c1"),
        "made": ("created", None),
        "\\xff": ("deleted", None),
    }
    assert changes["gone"]["sha256_before"] == sha256(SECRET)
    assert "path_b64" in changes["\\xff"]
    view = "SELECT call, sha256_before, sha256_after FROM changes WHERE change = 'modified'"
    assert sql(own.layout.store, view) == [("c1", sha256(b"old\n"), sha256(b"new\n"))]
    assert verified(own.layout).records

    assert [path.read_bytes() for path in kept(own)].count(SECRET) == 1
    for path in [Path(own.layout.undo), *Path(own.layout.undo).rglob("*")]:
        assert (path.stat().st_uid, stat.S_IMODE(path.stat().st_mode) & 0o077) == (0, 0), path

    exported = own.cli("export", check=True).stdout
    assert [r for r in lines(exported) if r.pop("record") == "change"] == stored(own)
    own.cli("export", "--bundle", "bundle", "--run", run, check=True)
    assert own.cli("verify", "bundle").returncode == 0
    for data in exported.encode(), (work / "bundle").read_bytes():
        assert sha256(SECRET).encode() in data
        assert SECRET.strip() not in data

    assert "1 run can no longer be undone" in own.cli("prune", "--older-than", "0s").stdout
    assert (kept(own), os.listdir(f"{own.layout.undo}/shelves")) == ([], [])


def test_a_run_that_changes_nothing_says_nothing_of_it(aw):
    assert "changed" not in aw.run(None, "sh", "-c", "touch a; rm a").stderr
    assert stored(aw) == []


def test_max_size_bounds_what_all_runs_keep(own, work):
    own.start()
    policy = own.policy("version: 1\nextends: [builtin:default]\nundo: {max_size: 1MiB}\n")
    for name in "abc":
        (work / name).write_bytes(name.encode() * 400_000)
        own.run(policy, "rm", name, check=True)
    assert sorted(path.read_bytes()[:1] for path in kept(own)) == [b"b", b"c"]
    (work / "large").write_bytes(bytes(2 << 20))
    said = own.run(policy, "rm", "large").stderr
    assert "1 file (1 deleted); 1 CANNOT be undone" in said and "agentwatch undo" not in said
    assert [change["undoable"] for change in stored(own)] == [False]


def test_many_changes_are_taken_in_after_the_run_has_returned(own, work):
    for number in range(1500):
        (work / f"f{number}").write_text(str(number))
    assert "changed 1,500 files (1,500 deleted)" in own.run(None, "sh", "-c", "rm f*").stderr
    until(lambda: not os.path.ismount(own.layout.pins), "the daemon to leave")
    hashes = sorted(sha256(b"%d" % number) for number in range(1500))
    assert sorted(change["sha256_before"] for change in stored(own)) == hashes
    assert sorted(path.name for path in kept(own)) == hashes


@pytest.mark.parametrize("supervisor", ["lives", "is killed"])
def test_each_change_is_stored_once_although_the_daemon_was_down(own, work, supervisor):
    (work / "old").write_bytes(SECRET)
    script = f"{in_a_call('echo 1 > first')}; read _; rm old; echo 2 > second; echo done; read _"
    own.start()
    run = own.spawn(*own.run_args(None, "sh", "-c", script))
    until(lambda: own.runs() and stored(own), "the call's change, while the run goes on")
    own.kill()
    print(file=run.stdin, flush=True)
    assert run.stdout.readline() == "done\n"
    if supervisor == "lives":
        assert "changed 3 files" in run.communicate("\n")[1]
    else:
        run.send_signal(signal.SIGKILL)
        own.start()
        until(lambda: list(Path(own.layout.undo).glob("shelves/*/seal")), "the seal")
    assert [(Path(c["path"]).name, c["call"], c.get("sha256_after")) for c in stored(own)] == [
        ("first", "c1", sha256(b"1\n")),
        ("old", None, None),
        ("second", None, sha256(b"2\n")),
    ]
    assert verified(own.layout).records
