"""What cannot be taken back is said, and is never guessed at."""

import hashlib
import os
import socket

import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import syscalls
from agentwatch.store.query.reader import Reader
from tests.support.undoing import Project

pytestmark = pytest.mark.kernel

SMALL_BUDGET = "{extends: builtin:default, undo: {max_size: 100kB, skip: ['**/cache']}}"


def lost(project):
    return {
        os.path.basename(c["path"]): c["reason"] for c in project.changes() if not c["undoable"]
    }


def test_files_over_the_budget_are_named_before_and_after_and_left_alone(project):
    project.sh("echo 0 > small; for f in deleted written saved; do seq 50000 > $f; done")
    done = project.run(
        "rm deleted small; echo 1 > written; sed -i 2,\\$d saved", policy=SMALL_BUDGET
    )
    assert "undo" in done.stderr
    assert lost(project).keys() == {"deleted", "written", "saved"}
    before, _, after = project.undo(code=1).partition("Undone:")
    for name in lost(project):
        assert f"./{name}: it did not fit" in before and f"./{name}: it did not fit" in after
    assert project.sh("grep -r . | sort") == "saved:1\nsmall:0\nwritten:1\n"
    assert "Nothing can be undone" in project.undo(code=1)


def test_an_undo_stops_if_it_cannot_keep_what_it_would_remove(project):
    project.sh("echo 0 > a")
    project.alone("echo 1 > a; seq 50000 > large", SMALL_BUDGET)
    assert "./large: it is too large to keep" in project.undo("--force", code=1)
    assert project.read("a") == "1\n"
    project.sh("rm large")
    project.undo()
    assert project.read("a") == "0\n"


def test_what_is_skipped_is_not_touched(project):
    project.alone("mkdir -p new/cache; echo 1 > new/a; echo 1 > new/cache/b", SMALL_BUDGET)
    assert "./new: the folder stays" in project.undo(code=1)
    assert list(project.picture()) == ["new", "new/cache", "new/cache/b"]


def test_a_full_disk_stops_neither_the_agent_nor_gives_a_wrong_restore(own, work, command):
    own.state.mkdir()
    syscalls.mount("test", str(own.state), "tmpfs", 0, "size=16m,mode=700")
    try:
        project = Project(own.start(), work, command)
        project.sh("echo 0 > small; head -c 20M /dev/urandom > large")
        project.alone("echo 1 > small; echo 1 > large")
        assert "disk was full" in lost(project)["large"]

        project.alone("head -c 20M /dev/urandom > new; echo 2 > small")
        assert "./new: the disk has no room to keep it" in project.undo(code=1)
        assert project.read("small") == "2\n"
        project.undo(str(work / "small"))

        project.undo("--run", own.runs()[0]["id"], code=1)
        assert (project.read("small"), project.read("large")) == ("0\n", "1\n")
    finally:
        own.close()
        syscalls.syscall("umount2", str(own.state), syscalls.MNT_DETACH)


@pytest.mark.parametrize("fate", ["damaged", "gone"])
def test_contents_that_are_not_as_they_were_kept_are_not_used(project, fate):
    text = f"to be {fate} {project.work}"
    (project.work / "a").write_text(text)
    project.alone("echo 1 > a")
    assert project.changes()[0]["sha256_before"] == hashlib.sha256(text.encode()).hexdigest()
    kept = project.aw.state / "undo/contents" / project.changes()[0]["sha256_before"]
    kept.write_text("x" * len(text)) if fate == "damaged" else kept.unlink()
    assert "./a: what was kept of it is gone or damaged" in project.undo(code=1)
    assert project.read("a") == "1\n"


def test_a_change_that_the_warden_did_not_see_is_not_guessed_at(project, monkeypatch):
    """Only a lost race gets a change past the warden, so its event is marked here."""
    project.sh("echo 0 > seen; echo 0 > missed")
    project.run("echo 1 > seen; sed -i s/0/1/ missed; : >> only-an-event; rm only-an-event")
    events = Reader.events

    def marked(self, **filters):
        for event in events(self, **filters):
            event.unseen = any(p.endswith(("/missed", "/only-an-event")) for p in event.paths)
            yield event

    monkeypatch.setattr(Reader, "events", marked)
    assert {"missed", "only-an-event"} <= lost(project).keys() and "seen" not in lost(project)
    assert "./missed: a change to it was not seen" in project.undo("--force", code=1)
    assert project.sh("grep -r . | sort") == "missed:1\nseen:0\n"


def test_network_requests_are_named_before_and_after(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        project.run(f"bash -c 'echo sent > /dev/tcp/127.0.0.1/{port}'; touch a", "touch b")
    assert "connected" not in project.undo("--call", "c2")
    assert project.undo().count(f"cannot be taken back: it connected to 127.0.0.1:{port}") == 2


def test_extended_attributes_are_said_not_to_come_back(project):
    project.sh("echo 0 > a")
    project.aw.python(None, "import os; os.setxattr('a', 'user.x', b'1'); open('a', 'w')")
    assert "extended attributes" in project.undo(code=1)
    assert project.read("a") == "0\n"


def test_with_undo_off_changes_are_listed_and_nothing_is_kept(project):
    project.sh("echo 0 > a")
    project.run("rm a", policy="{extends: builtin:default, undo: false}")
    assert "undo off" in lost(project)["a"]
    for words in (["undo", "--yes"], ["diff"]):
        with pytest.raises(AgentwatchError, match="undo off"):
            project.cli(*words)


def test_a_device_is_said_not_to_come_back(project):
    project.sh("mknod null c 1 3")
    assert "1 CANNOT be undone" in project.run("rm null").stderr
    assert "a device" in lost(project)["null"]
    assert "./null: it was a device" in project.undo(code=1)


def test_a_folder_made_for_a_package_cache_stays_and_is_no_loss(project):
    script = "mkdir -p ~/go/pkg/mod; echo 1 > ~/go/pkg/mod/a; echo 1 > a"
    project.aw.run(None, "sh", "-ec", script, env={"HOME": str(project.work)}, check=True)
    assert [change["path"].rpartition("/")[2] for change in project.changes()] == ["go", "a"]
    assert "taken back:" not in project.undo()
    assert project.read("go/pkg/mod/a") == "1\n" and "a" not in project.picture()
