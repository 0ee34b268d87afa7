"""The benchmarks are run by hand, so nothing else would notice that one has stopped importing."""

import ast
import importlib
import inspect
import itertools
from pathlib import Path

import pytest

from benchmarks import bench

MAIN = ast.parse(Path(bench.__file__).with_name("__main__.py").read_text())
NAMES = ast.literal_eval(next(node.value for node in MAIN.body if isinstance(node, ast.Assign)))


@pytest.mark.parametrize("name", NAMES)
def test_a_benchmark_imports_and_takes_its_rounds(name):
    measure = importlib.import_module(f"benchmarks.{name}").measure
    assert inspect.signature(measure).parameters["rounds"].default > 0


@pytest.mark.parametrize(("rounds", "critical"), [(6, 0), (10, 8), (20, 52)])
def test_the_interval_is_that_of_wilcoxons_tables(rounds, critical):
    ratios = [1 + number**1.5 / 100 for number in range(rounds)]
    means = sorted((a * b) ** 0.5 for a, b in itertools.combinations_with_replacement(ratios, 2))
    assert bench.paired(ratios)[1] == pytest.approx((means[critical], means[-1 - critical]))


def test_five_rounds_give_no_interval():
    assert bench.paired([2.0] * 5) == (2.0, None)


def test_a_ratio_is_taken_within_each_round():
    def drifting(factor):
        turns = itertools.count(1)
        return lambda: {"s": factor * next(turns) ** 2}

    found = bench.in_turns(6, {"bare": drifting(1), "slower": drifting(1.03)}, "bare")
    assert found["slower"]["s, ratio"] == "1.030 (95%: 1.030 to 1.030; 6 rounds)"
