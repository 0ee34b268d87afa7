"""The feed behind `watch`: bounded work, and no breach left out."""

import subprocess
import sys

from agentwatch.store.query.reader import Reader
from agentwatch.ui.feeds.follower import Live
from agentwatch.ui.screen.board import MAX_ENTRIES, Board
from tests.support.story import Story, ordinary


def _opening_cost(story: Story) -> int:
    """In SQLite instructions, which unlike seconds do not depend on the machine."""
    live, ticks = Live(story.layout), []
    live.reader = Reader(story.layout)
    live.reader.db.set_progress_handler(lambda: ticks.append(1), 100)
    assert live.look()
    live.close()
    return len(ticks)


def test_opening_costs_the_same_on_a_store_ten_times_the_size(story: Story) -> None:
    def grow(calls: int) -> None:
        for number in range(calls):
            with story.call("shell", {}):
                story.flood(40, breach_at=0 if number % 4 == 0 else None)

    story.start()
    grow(100)
    small = _opening_cost(story)
    grow(900)
    assert _opening_cost(story) < 1.2 * small


def test_opening_finds_the_breach_of_an_old_call(story: Story) -> None:
    story.start()
    with story.call("old", {}):
        story.flood(500, breach_at=499)
    for _ in range(70):
        with story.call("new", {}):
            story.flood(40)
    steps = Live(story.layout).look()
    assert [s.record.tool for s in steps if s.kind == "event" and s.record.is_breach] == ["old"]


def test_when_outrun_it_keeps_breaches_and_counts_the_rest(story: Story) -> None:
    story.start()
    live = Live(story.layout)
    live.look()
    with story.call("shell", {}):
        story.flood(25_000, breach_at=7)
    steps = live.look()
    shown = [step.record for step in steps if step.kind == "event"]
    assert shown[0].verdict == "breach"
    assert len(shown) < 3000 and len(shown) + live.skipped == 25_000
    assert [step.kind for step in steps if step.kind != "event"][-2:] == ["call_begin", "call_end"]
    assert live.look() == []


def test_one_run_can_be_chosen(story: Story) -> None:
    ordinary(story)
    live = Live(story.layout, "crew")
    assert live.look()
    ordinary(story)
    assert live.look() == []


def test_a_full_board_forgets_quiet_calls_first(story: Story) -> None:
    story.start()
    live, board = Live(story.layout), Board()
    live.look()
    story.begin("waits", {}, pending=True)
    with story.call("breaches", {}):
        story.breached("read", "keys/k")
    for _ in range(MAX_ENTRIES + 100):
        story.begin("quiet", {})
    for step in live.look():
        board.apply(step)
    tools = [entry.call.tool for entry in board.entries.values() if entry.call]
    assert tools[:2] == ["waits", "breaches"] and len(tools) <= MAX_ENTRIES


def test_piped_it_prints_each_step_once(story: Story) -> None:
    story.start()
    call = story.begin("shell", {"command": "ls"})
    command = [sys.executable, "-m", "agentwatch", "--state-dir", story.layout.root, "watch"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        assert watch.stdout
        try:
            assert "began" in watch.stdout.readline()
            assert 'command="ls"' in watch.stdout.readline()
            story.end(call)
            assert "call ended" in watch.stdout.readline()
        finally:
            watch.terminate()
