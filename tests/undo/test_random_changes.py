"""Random file operations in random calls, through real runs. Set UNDO_SEEDS=100 to try more."""

import errno
import json
import os
import random
import shutil
import subprocess
import sys

import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.undo.restore import applying, ledger
from agentwatch.undo.restore.ledger import UndoLedger
from tests.undo.programs import random_changes
from tests.undo.programs.random_changes import BUILDING, Meddler, picture

pytestmark = pytest.mark.kernel

SEEDS = range(int(os.environ.get("UNDO_SEEDS", 4)))
CALLS = 8


def as_git_sees(tree):
    return {
        path: (mode[0], mode[3] == "x", what)
        for path, (mode, _, _, what, _) in tree.items()
        if mode[0] in "-l"
    }


@pytest.fixture(params=SEEDS)
def seed(request):
    return request.param


@pytest.fixture
def trees(project, seed, tmp_path):
    """The tree before a run, before each of its calls, and at its end. `copy` has the first."""
    Meddler(-seed - 1, project.work, "").some(30, BUILDING)
    first, scratch = project.picture(), f"/tmp/agentwatch-test-{os.urandom(6).hex()}"
    subprocess.run(["cp", "-a", project.work, tmp_path / "copy"], check=True)
    command = sys.executable, random_changes.__file__, seed, CALLS, scratch
    try:
        done = project.aw.run(None, *command, flags=["--audit"] * (seed % 3 == 2), check=True)
        *before, last = map(json.loads, done.stdout.splitlines())
        assert last == project.picture() != first
        yield first, before, last
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def test_undo_gives_back_the_tree_exactly(project, seed, trees):
    first, before, last = trees
    assert all(change["undoable"] for change in project.changes())

    said = project.undo()
    assert project.picture() == first
    project.redo(said)
    assert project.picture() == last

    for call in sorted(random.Random(seed).sample(range(CALLS), 4), reverse=True):
        project.undo("--from", f"c{call}")
        assert project.picture() == before[call]
    project.undo()
    assert project.picture() == first


def test_a_part_is_undone_or_nothing_is_changed_and_the_rest_can_follow(project, seed, trees):
    first, _, last = trees
    chance = random.Random(seed)
    paths = sorted({change["path"] for change in project.changes() if "path_b64" not in change})
    parts = [["--call", f"c{call}"] for call in range(CALLS)] + [[path] for path in paths[:6]]
    for part in chance.sample(parts, 6):
        said = project.undo(*part, "--force", code=None)
        if "--run" in said:
            project.redo(said)
        assert project.picture() == last
    for part in chance.sample(parts, 3):
        before = project.picture()
        if "Nothing was changed" in project.undo(*part, code=None):
            assert project.picture() == before
    if "Nothing was changed" not in project.undo(code=None):
        assert as_git_sees(project.picture()) == as_git_sees(first)


def test_an_undo_that_is_interrupted_anywhere_can_be_run_again(project, seed, trees, monkeypatch):
    first, _, last = trees
    chance, write_all, left = random.Random(seed), ledger.write_all, 0

    def failing(fd, data):
        nonlocal left
        left -= 1
        write_all(fd, data if left else data[: chance.choice([0, len(data) // 2, len(data)])])
        if not left:
            raise OSError(errno.EIO, "interrupted")

    monkeypatch.setattr(applying, "write_all", failing)
    monkeypatch.setattr(UndoLedger, "_write", lambda self, data: failing(self._journal, data))
    for _ in range(4):
        left = chance.randrange(1, 9)
        try:
            said = project.undo()
            break
        except AgentwatchError as error:
            assert "Run it again" in str(error)
    else:
        left = -1
        said = project.undo()
    assert project.picture() == first
    left = -1
    project.redo(said)
    assert project.picture() == last


def test_git_applies_the_diff(project, trees, tmp_path):
    first, _, last = trees
    done = project.cli("diff")
    assert not done.stderr
    unknown_to_git = ["(", "-type", "p", "-o", "-type", "d", "-empty", ")"]
    subprocess.run(["find", tmp_path / "copy", *unknown_to_git, "-delete"], check=True)
    subprocess.run(["git", "apply"], input=done.stdout_bytes, cwd=tmp_path / "copy", check=True)
    patched, wanted = as_git_sees(picture(tmp_path / "copy")), as_git_sees(last)
    # No step names the other links of a file that was changed through one.
    linked = {name for path, (*_, same) in first.items() if same != path for name in (path, same)}
    assert patched.keys() == wanted.keys()
    unchanged = [as_git_sees(first)[path] for path in linked]
    assert all(what == wanted[path] or what in unchanged for path, what in patched.items())
