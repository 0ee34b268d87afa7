"""One grammar: what a policy takes as a length of time, an option takes too."""

import re

import pytest

from agentwatch.core import durations
from agentwatch.records import times

SPELLINGS = {
    "90s": 90,
    "1h30m": 5400,
    "1H30M": 5400,
    "1h 30m": 5400,
    " 2 d ": 172800,
    "1w": 604800,
    "1.5h": 5400,
    "250ms": 0.25,
    "1m500ms": 60.5,
    "1e2s": 100,
}


@pytest.mark.parametrize(("text", "seconds"), SPELLINGS.items())
def test_policies_and_options_read_it_alike(bench, text, seconds):
    document = bench.load(f"tools: {{t: {{approval: {{timeout: '{text}'}}}}}}")
    assert document.policy.tools["t"].approval.timeout == seconds
    assert times.duration(text) == seconds * times.SECOND
    assert re.search(durations.PATTERN, text.strip())


@pytest.mark.parametrize("text", ["", "soon", "30", "1h30", "-5m", "m", "1y", "inf", "٣s"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        durations.seconds(text)


def test_a_bare_number_is_seconds_only_where_that_is_asked_for():
    assert durations.seconds("30", bare=True) == 30


def test_a_capital_m_is_not_taken_for_minutes_where_it_may_mean_months(bench):
    with pytest.raises(ValueError, match="months or minutes"):
        durations.seconds("6M")
    document = bench.load("tools: {t: {approval: {timeout: 6M}}}")  # a policy has no letter case
    assert document.policy.tools["t"].approval.timeout == 360
