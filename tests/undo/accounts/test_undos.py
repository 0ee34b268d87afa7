"""Each undo gets into the chain, whatever befalls it."""

import os
from pathlib import Path

import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.store.query.reader import Reader
from agentwatch.store.write import changes
from agentwatch.undo.accounts import undos
from agentwatch.undo.restore.applying import Restorer
from tests.support.installation import until
from tests.support.shelves import sha256
from tests.support.stores import verified
from tests.support.undoing import Project

pytestmark = pytest.mark.kernel


def stored(layout):
    with Reader(layout) as reader:
        return list(reader.undos(run="last"))


def failing(error):
    def fail(*arguments):
        raise error

    return fail


def test_an_undo_and_its_undo_are_on_record_with_hashes(project, aw, work, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ann")
    (work / "a").write_text("old\n")
    project.run("echo new > a", "touch b")
    project.undo("--dry-run")
    project.redo(project.undo("--call", "c1"))
    first, second = stored(aw.layout)
    assert (first.user, first.of, first.call_uid) == ("ann", first.run, aw.calls()[0]["uid"])
    assert (second.of, second.call_uid, second.complete) == (first.id, None, True)
    with Reader(aw.layout) as reader:
        made = [(c.more.get("undo"), c.sha256_after) for c in reader.changes(run="last")]
    assert made[-2:] == [(first.id, sha256(b"old\n")), (second.id, sha256(b"new\n"))]
    assert verified(aw.layout).records


def test_an_interrupted_undo_and_its_second_try(project, aw, monkeypatch):
    project.alone("touch a")
    with monkeypatch.context() as patch:
        patch.setattr(Restorer, "apply", failing(OSError(5, "Input/output error")))
        with pytest.raises(AgentwatchError, match="the undo stopped"):
            project.undo()
    project.undo()
    first, second = stored(aw.layout)
    assert first.id == second.id
    assert [(one.complete, one.changes) for one in (first, second)] == [(False, 0), (True, 1)]


@pytest.mark.parametrize("fate", ["finds the store full", "is killed before it is recorded"])
def test_the_next_daemon_records_an_undo_that(own, work, command, monkeypatch, fate):
    project = Project(own, work, command)
    project.alone("echo new > a")
    if fate == "finds the store full":
        monkeypatch.setattr(changes, "add_undo", failing(AgentwatchError("the disk is full")))
        assert "waits for the next daemon: the disk is full" in project.undo()
    else:
        monkeypatch.setattr(undos, "settle", lambda *arguments: None)
        project.undo()
    assert (os.listdir(work), stored(own.layout)) == ([], [])
    own.start()
    until(lambda: len(list(Path(own.layout.undo).glob("shelves/*/seal"))) == 2, "the seal")
    assert [(one.complete, one.changes) for one in stored(own.layout)] == [(True, 1)]
    project.cli("prune", "--older-than", "0s")
    assert list(Path(own.layout.undo).glob("*/*")) == []


def test_the_record_has_hashes_and_never_contents(project, aw, work, tmp_path):
    old, new = b"what the file held\n", b"WHAT THE FILE HELD\n"
    (work / "a").write_bytes(old)
    project.run("tr a-z A-Z < a > b; mv b a")
    project.undo()
    assert {old, new} <= {path.read_bytes() for path in project.kept()}
    exported = aw.cli("export", "--run", "last", check=True).stdout.encode()
    assert sha256(old).encode() in exported and sha256(new).encode() in exported
    store = b"".join(path.read_bytes() for path in aw.state.glob("events.db*"))
    assert old[:-1] not in (exported + store).lower()
