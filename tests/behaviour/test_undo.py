"""Undo on each engine. tests/undo has all that does not depend on one."""

import pytest

pytestmark = pytest.mark.kernel


def test_each_kind_of_change_is_kept_and_taken_back(project):
    project.sh("mkdir d; for f in a b c d/e; do echo 0 > $f; done")
    before = project.picture()
    project.run("echo 1 > a; rm b; chmod 600 c; mv d f; mkdir g; echo 1 > g/h; ln -s a i; ln c j")
    changes = project.changes()
    assert {(change["call"], change["undoable"]) for change in changes} == {("c1", True)}
    assert len(changes) == 8
    project.undo()
    assert project.picture() == before
