import pytest

from agentwatch.store.query.reader import Reader
from agentwatch.ui.feeds import excerpt
from agentwatch.ui.screen.replay_app import ReplayApp
from tests.support.screen import Operator, drive
from tests.support.story import ACTIVE, Story, hostile, leak, ordinary


def test_step_seek_and_speed(story: Story) -> None:
    ordinary(story)

    async def script(me: Operator) -> None:
        assert "PAUSED  1x  1/19" in me.lines[0] and "read_document" not in me.text
        await me.press("right", "right")
        assert "running read_document" in me.text
        await me.press("x")
        assert "keys/id_rsa" in me.cursor and "1 breach" in me.lines[0]
        await me.press("left")
        assert "keys/id_rsa" not in me.text and "0 breaches" in me.lines[0]
        await me.press("e")
        assert "BLOCKED wipe" in me.text and "exit 0" in me.text
        await me.press("0", *["plus"] * 5)
        assert "64x  1/19" in me.lines[0]
        await me.press("space")
        await me.sees("END  64x  19/19")
        assert "2 breaches" in me.lines[0]

    with Reader(story.layout) as reader:
        drive(ReplayApp(excerpt.of_run(reader, "crew"), paused=True), script)


def test_an_incident_comes_with_the_calls_that_led_up_to_it(story: Story) -> None:
    ordinary(story)
    text = story.cli("replay", "inc-3", "--before", "1").stdout
    order = [text.index(part) for part in ("docs/b.txt", ":11434", "ls out", "BREACH write")]
    assert order == sorted(order)
    assert "docs/a.txt" not in text and "wipe" not in text
    assert "NOT PREVENTED" in text


def test_a_call_comes_with_its_parent_and_children(story: Story) -> None:
    story.start()
    with story.call("delegate", {}) as outer, story.call("middle", {}, parent=outer) as middle:
        with story.call("inner", {}, parent=middle):
            story.did("read", "docs/deep.txt")
        with story.call("stranger", {}):
            pass
    text = story.cli("replay", "--call", "call_2", "--before", "0").stdout
    assert "delegate" in text and "deep.txt" in text and "stranger" not in text


def test_a_breach_outside_any_call_can_be_replayed(story: Story) -> None:
    story.start()
    story.breached("read", "keys/id_rsa")
    assert "BREACH read" in story.cli("replay", "last").stdout


def test_an_approval_is_told_in_its_turn(story: Story) -> None:
    story.start()
    with story.call("export", {}, pending=True) as call:
        story.decide(call, decision="block", reason="not today")
    lines = story.cli("replay", "--run", "last").stdout.splitlines()
    assert "WAITING" in lines[-3] and "BLOCKED, rejected by bob: not today" in lines[-2]


def test_loading_is_folded_unless_asked_for(story: Story) -> None:
    ordinary(story)
    folded = story.cli("replay", "--run", "crew").stdout
    assert "libfolded" not in folded and "1 loading event folded" in folded
    assert "libfolded" in story.cli("replay", "--run", "crew", "--loading").stdout


def test_a_run_too_long_to_hold_keeps_its_breaches(story: Story) -> None:
    story.start()
    with story.call("shell", {}):
        story.flood(300, breach_at=250)
    with Reader(story.layout) as reader:
        chosen = excerpt.of_run(reader, "last")
        events = [step.record for step in chosen.steps(100) if step.kind == "event"]
    assert chosen.cut and len(events) == 101 and events[-1].verdict == "breach"


def test_hostile_text_stays_text(story: Story) -> None:
    hostile(story)
    text = story.cli("replay", "last").stdout + story.cli("replay", "--run", "last").stdout
    assert "\\x1b]0;owned" in text and not ACTIVE & set(text) and "\nFORGED" not in text

    async def script(me: Operator) -> None:
        assert me.lines[-1].startswith(" inc-2  read_document: read ")
        await me.press("e")
        assert "BREACH" in me.text and not ACTIVE & set(me.text)

    with Reader(story.layout) as reader:
        drive(ReplayApp(excerpt.of_incident(reader, "last", 5), paused=True), script)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((), "give an INCIDENT"),
        (("inc-2", "--run", "last"), "give an INCIDENT"),
        (("inc-99",), "there is no incident 'inc-99'"),
        (("--call", "nope"), "there is no call 'nope'"),
    ],
)
def test_bad_input_is_named(story: Story, arguments: tuple[str, ...], complaint: str) -> None:
    ordinary(story)
    done = story.cli("replay", *arguments)
    assert done.returncode == 2 and complaint in done.stderr


def test_after_adds_what_came_next(story: Story) -> None:
    ordinary(story)
    plain = story.cli("replay", "inc-2")
    assert "ls out" not in plain.stdout and "--after N" in plain.stderr
    one = story.cli("replay", "inc-2", "--after", "1")
    assert ":11434" in one.stdout and "BREACH write" in one.stdout and "wipe" not in one.stdout
    rest = story.cli("replay", "--incident", "inc-2", "--after", "9")
    assert "wipe" in rest.stdout and rest.stderr == ""


def test_after_a_breach_outside_calls_come_the_next_calls_and_actions(story: Story) -> None:
    story.start()
    with story.call("earlier", {}):
        pass
    story.breached("read", "keys/id_rsa")
    with story.call("later", {}):
        pass
    story.did("connect", address="127.0.0.1", port=9)
    assert "later" not in story.cli("replay", "inc-r1").stdout
    text = story.cli("replay", "inc-r1", "--after", "1", "--before", "0").stdout
    assert "earlier" not in text
    assert text.index("id_rsa  refused") < text.index("call later") < text.index("127.0.0.1:9")


def test_an_alert_is_played_from_its_first_call_to_its_last(story: Story) -> None:
    leak(story)
    text = story.cli("replay", "inc-a1", "--before", "0").stdout
    order = [text.index(part) for part in ("deploy.key", "call idle", "127.0.0.1:80", "ALERT  inc")]
    assert order == sorted(order) and "call first" not in text

    async def script(me: Operator) -> None:
        await me.press("x")
        assert "ALERT   inc-a1 (high)  key sent out: sent id.key" in me.cursor

    with Reader(story.layout) as reader:
        drive(ReplayApp(excerpt.of_incident(reader, "inc-a1", 0), paused=True), script)


def test_a_window_spans_runs_and_keeps_the_call_that_was_open(story: Story) -> None:
    story.start()
    with story.call("over", {}):
        pass
    with story.call("long", {}):
        story.did("read", "docs/early")
        since = story.moment()
        story.did("read", "docs/within")
    story.start(name="second")
    story.did("read", "docs/other")
    until = story.moment()
    story.did("read", "docs/late")
    for command in "replay", "report":
        text = story.cli(command, "--since", since, "--until", until).stdout
        assert all(part in text for part in ("long", "within", "second", "docs/other")), text
        assert not any(part in text for part in ("over ", "early", "docs/late", "never used")), text
        assert story.cli(command, "--until", "2020-01-01").returncode == 1
