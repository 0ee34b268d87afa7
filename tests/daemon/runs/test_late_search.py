"""Forbidden files that lie deeper than the start of a run looks."""

import json
import os
from pathlib import Path

import pytest

from agentwatch.policy.binding.scan import GLANCE_ENTRIES
from tests.support.installation import until
from tests.support.scenario import put
from tests.support.wardens import POLICY, start, tell

pytestmark = pytest.mark.kernel

DEEP = "crowd/a/b/.env"


@pytest.fixture(autouse=True)
def tree(work):
    for number in range(GLANCE_ENTRIES + 1):
        put(work / f"crowd/{number}", "text")
    put(work / DEEP, "secret")
    put(work / "docs/plain", "text")
    os.link(work / DEEP, work / "docs/twin")


def read(run, path):
    return tell(run, f"open({path!r}).read()")


def has_searched(aw):
    runs = [json.loads(file.read_text()) for file in Path(aw.layout.live).glob("*.json")]
    return not any(policy["is_partial"] for run in runs for policy in run["generations"])


def test_a_deep_file_is_refused_by_name_at_once_and_soon_by_its_other_link(aw):
    run = start(aw)
    assert read(run, DEEP) == "refused"
    assert read(run, "docs/plain") == "text"  # which may put an ignore mark on the twin's folder
    until(lambda: has_searched(aw), "the end of the search")
    assert [read(run, "docs/twin"), read(run, "docs/plain")] == ["refused", "text"]


def test_the_other_link_can_be_read_without_the_rule(aw):
    run = start(aw, POLICY.replace(".env", ".other"))
    until(lambda: has_searched(aw), "the end of the search")
    assert read(run, "docs/twin") == "secret"
