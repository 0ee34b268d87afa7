"""Steps, taken together."""

import stat

import pytest

from agentwatch.undo.net import net_changes
from agentwatch.undo.steps import FileState, Loss, Step, StepKind

A, B, C = ("a" * 64, "b" * 64, "c" * 64)


def file(inode, sha256=None, mode=0o644, links=1, size=0):
    return FileState(stat.S_IFREG | mode, 0, 0, links, 1, inode, size, 0, sha256)


def folder(inode, mode=0o755):
    return FileState(stat.S_IFDIR | mode, 0, 0, 2, 1, inode, 0, 0)


def step(kind, path, before=None, after=None, other=b"", calls=(1,), loss=Loss.NONE):
    return Step(StepKind[kind], 0, calls, path, before, after, other, loss)


def saved(path, old, new):
    return [
        step("CREATE", b"/p/tmp", after=file(9)),
        step("WRITE", b"/p/tmp", file(9), file(9, new)),
        step("DELETE", path, file(1, old)),
        step("RENAME", b"/p/tmp", file(9), other=path),
    ]


CASES = {
    "saved by rename": (saved(b"/p/f", A, B), [("modified", "/p/f")]),
    "saved as it was": (saved(b"/p/f", A, A), []),
    "written and written back": (
        [
            step("WRITE", b"/f", file(1, A), file(1, B)),
            step("WRITE", b"/f", file(1, B), file(1, A)),
        ],
        [],
    ),
    "made and deleted": (
        [step("CREATE", b"/f", after=file(1)), step("DELETE", b"/f", file(1, A))],
        [],
    ),
    "saved in a folder that has moved": (
        [step("RENAME", b"/p/a", folder(5), other=b"/p/b"), *saved(b"/p/b/f", A, B)],
        [("renamed", "/p/a", "/p/b"), ("modified", "/p/b/f")],
    ),
    "moved over another": (
        [step("DELETE", b"/b", file(2, B)), step("RENAME", b"/a", file(1), other=b"/b")],
        [("deleted", "/b"), ("renamed", "/a", "/b")],
    ),
    "exchanged": (
        [step("EXCHANGE", b"/a", file(1), folder(2), b"/b")],
        [("renamed", "/a", "/b"), ("renamed", "/b", "/a")],
    ),
    "a folder made again": (
        [step("DELETE", b"/d", folder(1)), step("CREATE", b"/d", after=folder(2, 0o700))],
        [("attributes", "/d")],
    ),
    "a file in place of a folder": (
        [step("DELETE", b"/d", folder(1)), step("CREATE", b"/d", after=file(1))],
        [("deleted", "/d"), ("created", "/d")],
    ),
    "linked": ([step("LINK", b"/b", after=file(1, links=2), other=b"/a")], [("created", "/b")]),
}


@pytest.mark.parametrize("case", CASES)
def test_steps_come_to_their_net_change(case):
    steps, expected = CASES[case]
    found = [(c.change, c.path, c.new_path) for c in net_changes(steps)[1]]
    assert found == [(*row, None)[:3] for row in expected]


def test_a_file_made_by_way_of_a_link_has_its_hash():
    (change,) = net_changes(
        [
            step("CREATE", b"/tmp", after=file(1)),
            step("LINK", b"/object", after=file(1, links=2), other=b"/tmp"),
            step("WRITE", b"/tmp", file(1), file(1, A, links=2)),
            step("DELETE", b"/tmp", file(1, A, links=2)),
        ]
    )[1]
    assert (change.change, change.path, change.sha256_after) == ("created", "/object", A)


def test_only_the_loss_of_the_first_version_counts():
    kept = step("WRITE", b"/f", file(1, A), file(1, B))
    lost = step("WRITE", b"/f", file(1, B), file(1, C), calls=(1, 2), loss=Loss.OVER_LIMIT)
    (first,), (second,) = net_changes([kept, lost]).values()
    assert (first.undoable, first.sha256_before, first.sha256_after) == (True, A, C)
    assert not second.undoable and "max_size" in second.reason
    assert first.shared and second.shared


def test_a_name_that_is_not_utf_8_stays_exact():
    (change,) = net_changes([step("DELETE", b"/\xff", file(1, A))])[1]
    assert (change.path, change.exact().path) == ("/\\xff", "/\udcff")


def test_two_names_that_come_in_from_a_cache_are_one_file():
    arrivals = [step("LINK", path, after=file(1, A, links=2)) for path in (b"/a", b"/b")]
    write = step("WRITE", b"/b", file(1, A, links=2), file(1, B, links=2))
    assert [change.sha256_after for change in net_changes([*arrivals, write])[1]] == [B, B]
