import os

import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.linux.credentials import Credentials
from agentwatch.sandbox.plan import Plan, Wiring
from agentwatch.sandbox.secrets.gathering import WantedSecret, gather

VALUE = "sk-ant-api03-0123456789abcdefghijklmnopqrstuvwxyz"


@pytest.fixture
def take(tmp_path):
    def take(text=None, env=None, *, file=".env", rule="p.yaml:1", wiring=None):
        if text is not None:
            (tmp_path / file).write_bytes(text if isinstance(text, bytes) else text.encode())
        me = Credentials.current()
        plan = Plan(Layout(tmp_path), ("x",), "x", "", me, env or {}, 0, str(tmp_path), "", me)
        optional = rule.startswith("builtin:")
        wanted = WantedSecret("KEY", rule, str(tmp_path / file), file != ".env", optional, ["URL"])
        return gather(plan._replace(wiring=wiring), [wanted])

    return take


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("KEY=@", "abc#def=1"),
        ("\ufeffKEY = @  # note\r\nB=2\r\n", "abcdefgh"),
        ("A='x\nKEY=inside'\nexport KEY='@'\n", "ab $c {d} #e"),
        ('# KEY=old\nMY_KEY=other\nKEY="@" # note\n', "abcdefgh"),
        ("A=1\rKEY=@\rB=2", "short"),
    ],
)
def test_only_the_value_in_a_file_is_replaced(take, text, value):
    found = take(text.replace("@", value))
    ((_, shown, held),) = found.held
    assert held == value and found.plan.environment == {"KEY": shown}
    assert found.plan.covered[0].text == text.replace("@", shown)


@pytest.mark.parametrize("value", [VALUE, "YWJjZGVmZ2hpag=="])
def test_a_named_file_may_hold_the_value_alone(take, value):
    found = take(value + "\r\n", {"KEY": "another-value"}, file="token")
    shown = found.plan.environment["KEY"]
    assert ("KEY", shown, value) in found.held and found.plan.covered[0].text == shown + "\r\n"


@pytest.mark.parametrize(
    ("text", "file", "message"),
    [
        ("A=1\nKEY=${OTHER}\n", ".env", r"\.env:2: KEY refers to"),
        ('KEY="abcdefghi\n', ".env", "quote is not closed"),
        ("KEY=\n", ".env", "has no value"),
        ("KEY=abcdefgh".encode("utf-16"), ".env", "not UTF-8"),
        ("OTHER=abcdefgh\n", "keys", "has no value"),
        ("line one\nline two\n", "token", "must be one line"),
        (None, "token", "No such file"),
    ],
)
def test_a_bad_source_is_named(take, text, file, message):
    with pytest.raises(AgentwatchError, match=message):
        take(text, file=file)


def test_a_file_with_another_name_is_refused(take, tmp_path):
    take(f"KEY={VALUE}")
    os.link(tmp_path / ".env", tmp_path / "twin")
    with pytest.raises(AgentwatchError, match="hard links"):
        take()


def test_a_folder_named_env_is_no_source(take, tmp_path):
    (tmp_path / ".env").mkdir()
    assert not take(env={"KEY": VALUE}).plan.covered


def test_a_built_in_sets_no_variable_and_leaves_a_dummy_key(take):
    found = take(f"KEY={VALUE}", {"KEY": "ollama"}, rule="builtin:model-keys:4")
    assert found.plan.environment == {"KEY": "ollama"}
    assert found.plan.covered[0].text.startswith("KEY=sk-ant-api03-agentwatch-placeholder-")


def test_a_url_in_a_file_counts_only_for_the_key_beside_it(take):
    text = f"KEY={VALUE}\nURL=https://u:p@file.test/v1\n"
    assert take(text).plan.origins == {"KEY": ["https://file.test"]}
    env = {"KEY": "another-value", "URL": "http://localhost:4000/v1"}
    assert take(text, env).plan.origins == {"KEY": ["http://localhost:4000"]}


def test_a_placeholder_keeps_only_an_ending_that_the_agents_settings_have(take):
    def shown(*endings):
        wiring = Wiring("claude-code", "", (), {}, (), {}, key_endings=endings)
        return take(env={"KEY": VALUE}, wiring=wiring).plan.environment["KEY"]

    assert shown(VALUE[-20:]).endswith(VALUE[-20:])
    assert VALUE[-6:] not in shown("x" * 20) and shown() != shown()
