"""Each change is given once, wherever a daemon is killed."""

import itertools
from collections import Counter

import pytest

from agentwatch.undo.accounts import following
from agentwatch.undo.accounts.following import StepFollower
from tests.support.shelves import MadeUpShelf, sha256


def flat(found):
    return [(call, part, change.path) for call, part, changes in found for change in changes]


def parts(stored):
    return sorted((*key, count) for key, count in Counter(row[:2] for row in stored).items())


def test_an_open_call_is_summed_up_only_when_it_is_due(layout):
    shelf = MadeUpShelf(layout, "a")
    follower = StepFollower(shelf)
    shelf.write("/f", b"one", b"two", call=1)
    shelf.delete("/g", b"gone", call=2)
    assert [row[2] for row in flat(follower.follow(lambda call, _: call == 2))] == ["/g"]
    shelf.write("/h", None, b"new", call=1)
    shelf.log("END")
    ((call, _, changes),) = follower.finish()
    assert call == 1
    assert [(c.change, c.sha256_before, c.sha256_after) for c in changes] == [
        ("modified", sha256(b"one"), sha256(b"two")),
        ("created", None, sha256(b"new")),
    ]


@pytest.mark.parametrize("warden_is_killed", [False, True])
@pytest.mark.parametrize("read_at_once", [400, 1 << 20])
def test_a_new_follower_goes_on_after_any_change(
    layout, monkeypatch, warden_is_killed, read_at_once
):
    monkeypatch.setattr(following, "_READ_AT_ONCE", read_at_once)
    shelf = MadeUpShelf(layout, "a")
    follower, given = StepFollower(shelf), []
    for turn in range(3):
        for call, number in itertools.product((0, 1, 2), range(2)):
            shelf.write(f"/{turn}-{call}-{number}", None, b"x", call=call)
        if turn < 2:
            given += flat(follower.follow(lambda call, _, turn=turn: call != turn))
    shelf.log("OPEN", "/open", shelf.kept(b"old"), call=1)
    if not warden_is_killed:
        shelf.log("END")
    given += flat(follower.finish())
    paths = sorted(row[2] for row in given)
    assert len(set(paths)) == len(paths) == 18 + warden_is_killed
    for cut in range(len(given) + 1):
        rest = flat(StepFollower(shelf, parts(given[:cut])).finish())
        assert sorted(row[2] for row in given[:cut] + rest) == paths


def test_a_call_with_very_many_steps_is_given_in_parts(layout, monkeypatch):
    monkeypatch.setattr(following, "_READ_AT_ONCE", 1000)
    monkeypatch.setattr(following, "_MOST_WAITING", 5)
    shelf = MadeUpShelf(layout, "a")
    for number in range(30):
        shelf.delete(f"/{number}", b"x", call=1)
    follower = StepFollower(shelf)
    assert len(flat(follower.follow(lambda call, _: False))) + follower.waiting == 30
    assert follower.waiting <= 5
