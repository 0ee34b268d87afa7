"""What stays under `STATE/undo`, and for how long."""

import os
import time
from pathlib import Path

from agentwatch.policy.undo_rules import UndoRules
from agentwatch.undo.keeping import retention
from agentwatch.undo.keeping.retention import Retention
from tests.support.shelves import MadeUpShelf, sha256

KB = 1000


def shelved(layout, name, *contents, age=0, sealed=True, **rules):
    shelf = MadeUpShelf(layout, name)
    for number, content in enumerate(contents):
        shelf.delete(f"/{number}", content)
    shelf.log("END")
    os.utime(shelf.journal, (time.time() - age,) * 2)
    shelf.absorb()
    if sealed:
        retention.seal(shelf, UndoRules(**rules))


def left(layout):
    """The shelves, and the contents."""
    contents = {path.read_bytes() for path in Path(layout.undo, "contents").iterdir()}
    return sorted(os.listdir(f"{layout.undo}/shelves")), contents


def test_contents_go_with_the_last_shelf_that_needs_them(layout):
    shelved(layout, "a", b"both", b"own", age=100, keep_for=50)
    shelved(layout, "b", b"both", age=100, keep_for=500)
    assert Retention(layout).sweep() == (1, len(b"own"))
    assert left(layout) == (["b"], {b"both"})


def test_the_oldest_of_the_runs_that_share_a_max_size_go(layout):
    for age, name in enumerate("dcba", 1):
        shelved(layout, name, name.encode() * 40 * KB, age=age, max_size=100 * KB)
    shelved(layout, "e", b"e" * 500 * KB, age=9)
    Retention(layout).sweep()
    assert left(layout)[0] == ["c", "d", "e"]
    assert len(left(layout)[1]) == 3


def test_equal_contents_count_once(layout):
    for age, name in enumerate("abcd"):
        shelved(layout, name, b"x" * 60 * KB, age=age, max_size=100 * KB)
    assert Retention(layout).sweep() == (0, 0)


def test_the_newest_that_changed_anything_stays_even_if_it_is_too_large(layout):
    shelved(layout, "a", b"x" * 2 * KB, age=5, max_size=KB)
    shelved(layout, "b", max_size=KB)
    Retention(layout).sweep()
    assert left(layout)[0] == ["a", "b"]


def test_a_run_and_its_undos_go_together_and_only_once_all_are_sealed(layout):
    for run, age, sealed in ("a", 1, True), ("b", 99, False), ("c", 99, True):
        shelved(layout, run, b"x", age=100, keep_for=50)
        shelved(layout, f"{run}-undo1", b"y", age=age, keep_for=50, sealed=sealed)
    Retention(layout).sweep()
    assert left(layout)[0] == ["a", "a-undo1", "b", "b-undo1"]


def test_a_removal_that_was_interrupted_is_finished(layout):
    shelved(layout, "a", b"one", b"two")
    os.rename(f"{layout.undo}/shelves/a", f"{layout.undo}/shelves/.a")
    os.unlink(f"{layout.undo}/contents/{sha256(b'one')}")
    Retention(layout).sweep()
    assert left(layout) == ([], set())


def test_prune_removes_what_was_kept_for_the_runs_that_it_removes(filled, command):
    shelved(filled, "run0001", b"first")
    shelved(filled, "run0002", b"second")
    age = int(time.time()) - 1_767_225_600 - 86400 // 2
    done = command("--state-dir", filled.root, "prune", "--older-than", f"{age}s")
    assert "1 run can no longer be undone: 5 bytes of kept files gone" in done.stdout
    assert left(filled) == (["run0002"], {b"second"})
