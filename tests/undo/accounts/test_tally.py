"""The quick count against the full one, on what a warden wrote for random work."""

import pytest

from agentwatch.records.change import ChangeTally
from agentwatch.undo import net
from agentwatch.undo.accounts.tally import tally
from agentwatch.undo.keeping.shelves import Shelf

pytestmark = pytest.mark.kernel

CHURN = """
    import contextlib, os, random, shutil, sys

    pick = random.Random(sys.argv[1])

    def path(top):
        return "/".join([top, *pick.choices("abcd", k=pick.randint(1, 2))])

    def write(path, mode):
        with open(path, mode) as file:
            file.write(pick.choice("xy"))

    deeds = [
        lambda a, b: write(a, "w"), lambda a, b: write(a, "a"), lambda a, b: os.mkdir(a),
        lambda a, b: os.unlink(a), lambda a, b: shutil.rmtree(a), lambda a, b: os.symlink(b, a),
        lambda a, b: os.chmod(a, pick.choice((0o700, 0o755))), os.rename, os.link,
    ]
    for top in map(str, range(150)):
        os.makedirs(top, exist_ok=True)
        for _ in range(pick.randrange(30)):
            with contextlib.suppress(OSError):
                pick.choice(deeds)(path(top), path(top))
"""


def test_it_agrees_with_tracking_every_step(aw):
    for seed in "first", "second":
        assert aw.python(None, CHURN, seed).returncode == 0
        shelf, expected = Shelf(aw.layout, aw.runs()[-1]["id"]), ChangeTally()
        for difference in net.differences(shelf.read().steps):
            for change in list(net.changes_of(difference))[:1]:
                expected.add(change.change, change.type == "folder", not change.undoable)
        assert tally(shelf) == expected
    assert len(expected.files) == 5
