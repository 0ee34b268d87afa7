from typing import Any

import pytest

from agentwatch.policy.judge.redact import MASK, MAX_DEPTH, Redactor


@pytest.mark.parametrize(
    "secret",
    [
        "sk-" + "a1" * 12,
        "AKIA" + "A" * 16,
        "ghp_" + "a" * 36,
        "xoxb-" + "1" * 12,
        "Bearer " + "a" * 20,
        "eyJ" + "a" * 10 + ".eyJ" + "b" * 10 + ".c",
        "-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_common_tokens_are_masked_unasked(secret: str) -> None:
    assert Redactor(())(f"é\udcff {secret} end") == f"é\udcff {MASK} end"


def test_a_url_keeps_all_but_its_password() -> None:
    assert Redactor(())("postgres://me:p:w@db/x") == f"postgres://me:{MASK}@db/x"


@pytest.mark.parametrize("text", ["task-" + "a" * 30, "http://a.example:80/x@y", "bearer of news"])
def test_ordinary_text_is_left(text: str) -> None:
    assert Redactor(())(text) == text


def test_overlapping_matches_are_masked_together_at_any_depth() -> None:
    value = {"abc": [("xabcdx", 1, None)]}
    assert Redactor(["abc", "bcd"])(value) == {MASK: [[f"x{MASK}x", 1, None]]}


def test_what_is_too_deep_to_search_is_masked() -> None:
    value: Any = "secret"
    for _ in range(MAX_DEPTH * 2):
        value = [value]
    assert "secret" not in str(Redactor(())(value))
