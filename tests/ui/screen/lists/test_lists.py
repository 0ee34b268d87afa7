"""The lists and the pinned lines of the live screen, at 80x24."""

import os
import shlex
import time

from textual import events

from agentwatch.store.query.reader import Reader
from agentwatch.ui.feeds import overview
from tests.support.screen import Operator, drive, watch
from tests.support.stores import command, lines
from tests.support.story import ACTIVE, Story, hostile, leak, ordinary
from tests.support.terminal import Terminal


def states(story: Story) -> dict[str, str]:
    with Reader(story.layout) as reader:
        return {each.id: each.state for each in reader.incidents()}


def test_what_needs_a_person_stays_in_sight(story: Story) -> None:
    story.start()
    with story.call("shell", {}):
        story.breached("read", "keys/old")
    story.begin("export", {"days": 900}, pending=True)
    app = watch(story.layout)

    async def script(me: Operator) -> None:
        for number in range(450):  # more than the board holds
            story.begin("busy", {"n": number})
        await me.sees("n=449")
        for keys in [], ["home"], ["f", *"zz", "enter"], ["2"], ["1", "escape", "p"]:
            await me.press(*keys)
            waiting, breach = me.pins
            assert "WAITING export as Researcher  days=900" in waiting and "./keys/old" in breach
        with story.call("shell", {}):
            story.breached("read", "keys/new")
        await me.sees("./keys/new")  # though it is paused
        assert "keys/new" not in me.rows and "1 WAITING  2 OPEN" in me.lines[0]

    drive(app, script)


def test_incidents_are_handled_from_their_list(story: Story) -> None:
    ordinary(story)

    async def script(me: Operator) -> None:
        await me.press("3")
        assert [line.split()[1] for line in me.rows.splitlines()[1:6:2]] == [
            *("inc-3", "inc-2", "inc-4")
        ]
        await me.press("C", "escape", "T", "enter")  # neither does anything
        await me.press("down", "A", *"qsy", "enter")
        await me.sees("olive: qsy")
        assert "inc-4" in me.cursor and "2 OPEN" in me.lines[0]
        await me.press("M", "enter")
        await me.sees("muted inc-4")
        await me.press("f", *"state:acked", "enter", "enter")
        assert "acknowledged by olive: qsy" in me.text and "forbid read ./keys" in me.text
        await me.press("escape", "o")
        assert "keys/id_rsa" in me.rows and "docs/a.txt" not in me.rows
        await me.press("up", "R", "enter")
        await me.sees("reopened inc-2")

    drive(watch(story.layout), script)
    assert states(story) == {"inc-2": "open", "inc-3": "open", "inc-4": "muted"}


def test_keys_typed_ahead_act_in_their_order(story: Story) -> None:
    ordinary(story)
    story.start()
    story.begin("export", {}, pending=True)
    app = watch(story.layout)

    def type_ahead(*keys: str) -> None:
        for key in keys:
            app.post_message(events.Key(key, key if len(key) == 1 else None))

    async def script(me: Operator) -> None:
        type_ahead("3", "down", "down", "C", *"fsy", "enter")
        await me.sees("closed inc-4")
        type_ahead("r", "e", *"yqf", "enter")
        await me.sees("Why: yqf")

    drive(app, script)


def test_in_a_real_terminal(story: Story) -> None:
    ordinary(story)
    terminal = Terminal(story.work, {**os.environ, "TERM": "xterm-256color", "SUDO_USER": "ada"})
    try:
        terminal.resize(24, 80)
        terminal.expect("outer> ")
        terminal.type(shlex.join(command(story.layout, "watch")) + "\n")
        terminal.expect("3 OPEN")
        terminal.type("3\x1b[BCquiet, yes\r")
        terminal.expect("closed inc-2")
        terminal.type("q")
        assert terminal.status() == 0
    finally:
        terminal.hang_up()
    (action,) = lines(story.cli("actions", "--json").stdout)
    assert (action["target"], action["user"], action["why"]) == ("inc-2", "ada", "quiet, yes")


def test_runs_are_listed_with_the_live_ones_first(story: Story) -> None:
    story.start(name="old and alive")
    story.did("read", "docs/first")
    for _ in range(8):
        story.start()
        story.finish()
    leak(story, run=10)
    story.flood(2100)
    story.finish()

    async def script(me: Operator) -> None:
        assert "docs/first" not in me.rows and "key sent out" in me.pins[0]
        await me.press("tab")
        assert "running   old and alive" in me.cursor and "1 OPEN" in me.lines[2]
        await me.press("s")
        assert "Stop this run" in me.text and "old and alive" in me.text
        await me.press("n", "o")
        assert "docs/first" in me.rows

    drive(watch(story.layout), script)


def test_hostile_text_stays_text_in_every_list(story: Story) -> None:
    hostile(story)

    async def script(me: Operator) -> None:
        for keys in ["2"], ["3"], ["enter"], ["escape", "C"], ["escape", "4"]:
            await me.press(*keys)
            assert not ACTIVE & set(me.text)
            assert "\\x1b" in me.text or "\\u001b" in me.text
            assert not any(line.startswith("FORGED") for line in me.lines)

    drive(watch(story.layout), script)


def test_the_overview_follows_groups_and_reaches_past_its_limit(story: Story, monkeypatch) -> None:
    monkeypatch.setattr(overview, "MAX_OPEN", 4)
    monkeypatch.setattr(overview, "_RECENT", 2)

    def breach(path: str) -> None:
        with story.call("shell", {}):
            story.breached("read", path)

    story.start(started=time.time_ns())
    for number in range(6):
        breach(f"keys/{number}")
    with Reader(story.layout) as reader:
        every, second = overview.Overview(None), overview.Overview("run0002")
        assert every.look(reader) and not every.look(reader) and every.has_more
        assert [each.id for each in every.open] == ["inc-6", "inc-5", "inc-4", "inc-3"]
        story.start()
        second.look(reader)
        breach("keys/5")
        breach("keys/5")
        assert every.look(reader) and every.open[0].repeats == 2
        assert second.look(reader) and [each.id for each in second.open] == ["inc-7"]
        story.cli("incidents", "close", "inc-6", "inc-5", "inc-4", check=True)
        every.look(reader), second.look(reader)
        assert [each.id for each in every.open] == ["inc-3", "inc-2", "inc-1"]
        assert (every.has_more, second.open) == (False, [])
