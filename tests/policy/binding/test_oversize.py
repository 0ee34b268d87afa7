import json
import random
import string

import pytest

from agentwatch.policy.binding import oversize
from agentwatch.policy.binding.places import Places
from agentwatch.policy.matching import automata, patterns
from agentwatch.policy.mistakes import PolicyError


def unrelated(count, folder="", seed=1):
    draw = random.Random(seed).choices
    return [f"{folder}/{''.join(draw(string.ascii_lowercase, k=32))}" for _ in range(count)]


def test_too_many_paths_are_refused_before_any_is_bound(bench, monkeypatch):
    monkeypatch.setattr(Places, "of", None)
    with pytest.raises(PolicyError, match=r"p\.yaml:1: .*limit of 24 MiB; name folders"):
        bench.compile(json.dumps({"everywhere": {"allow": {"read": unrelated(10_000)}}}))


@pytest.mark.parametrize("wider", ["/", ".", "./link", "**"])
def test_paths_that_another_rule_holds_do_not_count(bench, monkeypatch, wider):
    monkeypatch.setattr(oversize, "_FEW", 10)
    monkeypatch.setattr(automata, "MAX_CELLS", 50_000)
    (bench.work / "data").mkdir()
    (bench.work / "link").symlink_to("data")
    paths = unrelated(200, bench.work / "data")
    bench.compile(json.dumps({"everywhere": {"allow": {"read": [*paths, wider]}}}))
    assert bench.allows("read", paths[0])
    with pytest.raises(PolicyError, match="name folders"):
        bench.compile(json.dumps({"everywhere": {"allow": {"read": paths}}}))


@pytest.mark.parametrize("ending", ["", "/the/same/long/ending.txt"])
@pytest.mark.parametrize("count", [1, 40, 300])
def test_nothing_that_fits_is_refused(monkeypatch, count, ending):
    paths = [path + ending for path in unrelated(count, "/a", seed=count)]
    words = tuple(patterns.path_word(path + "/**") for path in paths)
    cells = sum(map(len, automata.build([automata.Term(words, (), 1)]))) // 4
    monkeypatch.setattr(automata, "MAX_CELLS", cells)
    automata.refuse_literals(paths, "p")
    monkeypatch.setattr(automata, "MAX_CELLS", cells // 3)
    if count == 300:
        with pytest.raises(PolicyError):
            automata.refuse_literals(paths, "p")
