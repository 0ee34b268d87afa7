"""Which paths undo keeps."""

import itertools

import pytest

from agentwatch.policy.undo_rules import UndoRules

RULES = UndoRules(scratch=("/a", "/a/b/c/a", "/c/c"), work=("/a/b/c", "/c"))
PATHS = [
    b"/" + b"/".join(names)
    for depth in range(1, 6)
    for names in itertools.product((b"a", b"b", b"c"), repeat=depth)
]


@pytest.mark.parametrize(
    ("path", "skipped"),
    [
        *((path, True) for path in (b"/a/a", b"/a/b/cc", b"/a/b/c/a", b"/a/b/c/a/b", b"/c/c/a")),
        *((path, False) for path in (b"/aa", b"/a", b"/a/b", b"/a/b/c", b"/a/b/c/b", b"/c/a")),
    ],
)
def test_the_nearest_folder_decides_and_the_way_to_work_is_kept(path, skipped):
    assert RULES.skips(path) is skipped


def test_all_paths_with_an_alike_start_are_treated_alike():
    starts = {(RULES.alike_start(path), RULES.skips(path)) for path in PATHS}
    assert (b"/b/", False) in starts and (b"/a/a/", True) in starts
    for start, skipped in starts:
        if start:
            assert {RULES.skips(path) for path in PATHS if path.startswith(start)} == {skipped}


def test_under_the_policys_own_patterns_each_path_is_asked_about():
    assert RULES._replace(skip=("/b/*.log",)).alike_start(b"/b/a/a") == b""
