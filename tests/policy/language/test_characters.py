"""Text goes into a policy, and out of `policy show`, as itself."""

import json

import pytest

from agentwatch.authoring.allow import patching
from agentwatch.policy.language import load, yaml_reader
from agentwatch.policy.mistakes import PolicyError

NAMES = [
    "🙂",
    "a🙂b🚀",
    "a\u2028b",
    "a\u202eb",
    "a\x85b",
    "a\u200bb",
    "a\xa0b",
    "\ufeffa",
    "a\x1bb",
]


@pytest.mark.parametrize("indent", [None, "\t"])
@pytest.mark.parametrize("name", [*NAMES, "\\ud83d\\ude42", "\\🙂", "é\u2029" * 60])
def test_a_name_from_json_is_shown_escaped_and_loads_again(name, indent):
    text = json.dumps({"description": name, "tools": {name: {"log": True}}}, indent=indent)
    document = load.load_text(text, "p", "/")
    assert list(document.policy.tools) == [name]
    assert document.text.replace("\n", "").isprintable()
    again = load.load_text(document.text, "p", "/")
    assert (again.data, again.text) == (document.data, document.text)


def test_a_surrogate_pair_is_an_escape_only_between_double_quotes():
    pair = "\\ud83d\\uDE42"
    data = yaml_reader.parse(f'# {pair}\né: [\'{pair}\', "{pair}", {pair}]\nb: "{pair}"', "p")
    assert (data, data["b"].where) == ({"é": [pair, "🙂", pair], "b": "🙂"}, "p:3")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a: 1\nb: "\\ud83d"', "p:2: .*half of a surrogate pair"),
        ('["\\ud83d\\ude42", ' + "[" * 100, "deeper than the limit"),
        ('{\n"a": 1,\n// why\n"b": 1}', "a comment starts with `#`"),
    ],
    ids=["half", "deep", "comment"],
)
def test_what_cannot_be_read_is_named(text, message):
    with pytest.raises(PolicyError, match=message):
        yaml_reader.parse(text, "p")


def test_json_with_an_emoji_can_be_patched():
    new = {"a": ["🙂", "b"], "c": 1}
    assert json.loads(patching.patched(json.dumps({"a": ["🙂"], "c": 1}), "p", new)) == new


@pytest.mark.parametrize(
    ("value", "passes"),
    [("1.10", True), (1.1, True), ("1.100", False), ("True", True), (True, True), ("007", True)],
)
def test_an_unquoted_value_allows_its_own_text(bench, value, passes):
    document = bench.load("tools: {t: {args: {v: {allowed_values: [1.10, True, 007]}}}}")
    assert load.load_text(document.text, "p", "/").text == document.text
    compiled = bench.compile(document.text)
    decision = bench.explain("read", "a", tool="t", args={"v": value}).verdict
    assert (decision != "block") == passes, compiled.bound.tools
