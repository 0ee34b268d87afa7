"""Two cached layers must allow exactly what one plain ruleset of the same trees does."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentwatch.core import landlock
from agentwatch.core.landlock import LIST, ONLY, READ, WRITE
from agentwatch.shim.rulesets import CallRulesets, ProfileRuleset, Ruleset

pytestmark = pytest.mark.skipif(not landlock.abi(), reason="this kernel has no Landlock")

FOLDERS = ["a", "a/b", "a/b/c", "a/bb", "d", "d/e"]
FILES = [f"{folder}/{name}" for folder in FOLDERS for name in "xy"]


def allowed(root, restrict):
    def opens(name, flags):
        try:
            os.close(os.open(root / name, flags))
        except PermissionError:
            return False
        return True

    def probe():
        restrict()
        tries = [(name, os.O_RDONLY) for name in FOLDERS + FILES]
        return {one for one in tries + [(name, os.O_WRONLY) for name in FILES] if opens(*one)}

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(probe).result()


def test_layers_agree_with_a_plain_ruleset(tmp_path):
    for name in FOLDERS:
        (tmp_path / name).mkdir()
    for name in FILES:
        (tmp_path / name).touch()
    (tmp_path / "link").symlink_to("a/b")
    chance, outcomes = random.Random(0), set()

    def trees(names, count, *rights):
        return [(str(tmp_path / n), chance.choice(rights)) for n in chance.sample(names, count)]

    for _ in range(25):
        own = trees([*FOLDERS, *FILES, "link", "absent/x"], 3, READ | LIST, LIST, READ)
        own += trees(FOLDERS + FILES, 1, READ | LIST | WRITE)
        profile = ProfileRuleset("key", own)
        for count in (0, 1, 1, 2):
            extra = trees(FOLDERS + FILES, count, READ | LIST, READ | LIST | ONLY, WRITE | ONLY)
            plain = Ruleset(own + extra)
            expected = allowed(tmp_path, lambda plain=plain: landlock.restrict(plain.fd))
            assert allowed(tmp_path, CallRulesets(profile, extra).restrict) == expected, (
                own,
                extra,
            )
            outcomes.add(frozenset(expected))
    assert len(outcomes) > 30
