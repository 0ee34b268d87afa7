"""No screen says "0 lost" of a run that may have lost events."""

import pytest

from agentwatch.store.query.reader import Reader
from agentwatch.ui.feeds import excerpt
from agentwatch.ui.screen.replay_app import ReplayApp
from tests.support import records
from tests.support.screen import drive, watch


@pytest.fixture
def marked(story):
    story.start()
    with story.call("fetch", {}) as call:
        story.did("read", "docs/a.txt")
        story.record(records.gap(calls=[call], cause="the lights went out"))
    story.finish()
    return story


def test_watch_and_replay(marked):
    async def live(me):
        await me.sees("0+? lost")

    async def again(me):
        await me.press("e")
        assert "0 lost" not in me.lines[0] and "may be missing" in me.lines[0]

    drive(watch(marked.layout), live)
    with Reader(marked.layout) as reader:
        drive(ReplayApp(excerpt.of_run(reader, "last"), paused=True), again)


def test_the_page_and_the_plain_replay(marked, tmp_path):
    marked.cli("report", "--html", str(tmp_path / "page.html"))
    for text in (
        (tmp_path / "page.html").read_text(),
        marked.cli("replay", "--run", "last").stdout,
    ):
        assert "may be missing, uncounted, as the lights went out" in text
