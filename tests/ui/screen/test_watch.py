"""The live screen at 80x24, over stores that the real writer fills."""

from pathlib import Path

import pytest
from textual import events

from agentwatch.core.layout import Layout
from tests.support.screen import Operator, drive, watch
from tests.support.story import ACTIVE, Story, hostile, ordinary


def test_it_shows_calls_with_their_actions_and_folds_loading(story: Story) -> None:
    ordinary(story)

    async def script(me: Operator) -> None:
        assert "tracepoint (no daemon)  0 events/s  0 lost  2 breaches" in me.lines[0]
        assert 'BREACH  read_document as Researcher  path="docs/b.txt"' in me.text
        assert "! read    ./keys/id_rsa  refused  policy.yaml:3" in me.text
        assert "./out/late.pem  NOT PREVENTED" in me.text
        assert "signal  injection" in me.text
        assert "+1 loading" in me.text and "libfolded" not in me.text
        await me.press("l")
        assert "/usr/lib/libfolded.so" in me.text
        await me.press("question_mark")
        assert "approve or reject" in me.text and "0 lost" in me.lines[0]

    drive(watch(story.layout), script)


def test_without_colour_it_says_the_same(story: Story, monkeypatch: pytest.MonkeyPatch) -> None:
    ordinary(story)
    screens = []

    async def script(me: Operator) -> None:
        screens.append(me.lines)

    drive(watch(story.layout), script)
    monkeypatch.setenv("NO_COLOR", "1")
    drive(watch(story.layout), script)
    assert screens[0] == screens[1]
    assert any(line.startswith(">") for line in screens[1])


def test_filters_search_and_detail(story: Story) -> None:
    ordinary(story)

    async def script(me: Operator) -> None:
        await me.press("b")
        assert "docs/a.txt" not in me.text and "docs/b.txt" in me.text and "wipe" in me.text
        await me.press("escape", "f", *"engin", "enter")
        assert "ls out" in me.text and "read_document" not in me.rows
        await me.press("f", *"zz", "enter")
        assert "Nothing matches" in me.text
        await me.press("escape", "slash", *"rsa", "enter")
        assert "id_rsa" in me.cursor
        await me.press("enter")
        assert ["prevented", "true"] in [line.split() for line in me.lines]
        await me.press("escape", "up", "up", "enter")
        assert "granted  read {path} = docs/b.txt" in me.text

    drive(watch(story.layout), script)


def test_text_typed_ahead_of_the_prompt_is_not_taken_for_commands(story: Story) -> None:
    story.start()
    app = watch(story.layout)

    async def script(me: Operator) -> None:
        for key, character in ("slash", "/"), *zip("syq", "syq", strict=True), ("enter", "\r"):
            app.post_message(events.Key(key, character))
        await me.sees("no match for syq")

    drive(app, script)


def test_it_follows_the_store_until_paused_or_scrolled(story: Story) -> None:
    story.start()
    app = watch(story.layout)

    async def script(me: Operator) -> None:
        for number in range(30):
            with story.call("shell", {"n": number}):
                pass
        await me.sees("n=29")
        await me.press("p")
        call = story.begin("late", {})
        app.look()
        await me.pilot.pause()
        assert "PAUSED" in me.lines[0] and "late" not in me.text
        await me.press("p")
        await me.sees("running late")
        await me.press("home")
        story.breached("read", "keys/x", call=call)
        await me.sees("1 breach")
        assert "run run0001" in me.cursor and "keys/x" not in me.rows
        await me.press("end")
        await me.sees("BREACH  late")

    drive(app, script)


def test_a_busy_call_is_folded_but_not_its_breach(story: Story) -> None:
    story.start()
    with story.call("shell", {}):
        story.flood(15, breach_at=14)
        story.did("connect", address="127.0.0.1", port=80)

    async def script(me: Operator) -> None:
        assert "docs/14.txt  refused" in me.text and "9 more (o)" in me.text
        assert "connect 127.0.0.1:80" in me.text
        assert "docs/9.txt" not in me.text
        await me.press("slash", *"9.t", "enter")
        assert "docs/9.txt" in me.cursor
        await me.press("escape", "o")
        assert "docs/13.txt" in me.text and "more (o)" not in me.text

    drive(watch(story.layout), script)


def test_it_waits_for_a_store_that_is_not_there_yet(tmp_path: Path) -> None:
    async def script(me: Operator) -> None:
        assert "Nothing yet" in me.text
        await me.press("enter", "o", "down", "s", "a")
        assert "no call is waiting" in me.lines[-1]
        story = Story(tmp_path)
        story.start(name="first")
        story.close()
        await me.sees("run first")

    drive(watch(Layout(tmp_path / "state")), script)


def test_hostile_text_stays_text_on_every_page(story: Story) -> None:
    hostile(story)
    app = watch(story.layout)

    async def script(me: Operator) -> None:
        def check() -> None:
            assert not ACTIVE & set(me.text)
            assert "\\x1b" in me.text or "\\u001b" in me.text
            assert not any(line.startswith("FORGED") for line in me.lines)

        check()
        assert "[/bold]" in me.text
        for place in range(len(app.listing.rows)):
            app.listing.select(place)
            if app.listing.rows[place].key[1] in ("run", "head") or app.listing.rows[place].action:
                await me.press("enter")
                check()
                await me.press("escape")
        await me.press("a")
        check()
        await me.press("y")
        await me.sees("no daemon answers")

    drive(app, script)


def test_it_says_how_much_of_a_long_call_it_leaves_out(story: Story) -> None:
    story.start()
    with story.call("shell", {}):
        story.flood(3000)

    async def script(me: Operator) -> None:
        assert "94 more (o), 2,900+ more in `agentwatch events`" in me.text

    drive(watch(story.layout), script)


def test_terms_filter_calls_and_their_actions(story: Story) -> None:
    ordinary(story)

    async def script(me: Operator) -> None:
        async def shown(typed: str) -> str:
            app.choices.filter = typed
            app.redraw()
            await me.pilot.pause()
            return me.rows

        await me.press("f", *"tool:shell", "enter")
        assert "ls out" in me.rows and "read_document" not in me.rows
        rows = await shown("tool:read_* -state:breach")
        assert "docs/a.txt" in rows and "docs/b.txt" not in rows and "ls out" not in rows
        rows = await shown("path:keys run:CREW")
        assert "keys/id_rsa" in rows and "read    ./docs" not in rows and "ls out" not in rows
        rows = await shown("tool:wipe tool:shell out")
        assert "ls out" in rows and "wipe" not in rows
        assert "127.0.0.1:11434" in await shown("host::11434")
        for typed in "tool:shel", "run:other", "tol:shell", "path:[":
            assert "Nothing matches" in await shown(typed)

    app = watch(story.layout)
    drive(app, script)
