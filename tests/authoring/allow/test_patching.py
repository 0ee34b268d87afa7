"""Text gains what its data gains, and nothing else about it changes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentwatch.authoring.allow import patching
from agentwatch.policy.language import yaml_writer
from agentwatch.policy.mistakes import PolicyError


def with_item(text, item="new"):
    """Adds to the list at `t.read`."""
    data = patching.data_of(text, "p")
    section = data["t"] = data.get("t") or {}
    old = section.get("read")
    section["read"] = [*([] if old is None else old if isinstance(old, list) else [old]), item]
    return patching.patched(text, "p", data)


CASES = [
    ("a: 1  # é\n# end\n", "a: 1  # é\nt:\n  read: [new]\n# end\n"),
    ("a: 1", "a: 1\nt:\n  read: [new]"),
    ("a: |\n  text\n", "a: |\n  text\nt:\n  read: [new]\n"),
    ("t:  # c\nb: 2\n", "t: {read: [new]}  # c\nb: 2\n"),
    ("t: {}  # c\n", "t: {read: [new]}  # c\n"),
    ("t:\n    a: 1 # c\n\nb: 2\n", "t:\n    a: 1 # c\n    read: [new]\n\nb: 2\n"),
    ("t:\n  read: ['é😀' ]  # c\n", "t:\n  read: ['é😀', new ]  # c\n"),
    ("t:\n  read: a,b  # c\n", 't:\n  read: ["a,b", new]  # c\n'),
    ("t:\n  read:\n  - a  # c\n  b: 1\n", "t:\n  read:\n  - a  # c\n  - new\n  b: 1\n"),
    ("t:\n read:\n  p: a # c\n  q: b\n", "t:\n read:\n  - p: a # c\n    q: b\n  - new\n"),
    ("t:\n read: [\n  a,  # c\n ]\n", "t:\n read: [\n  a,  # c\n  new,\n ]\n"),
    ("t:\n read: [\n  a  # c\n ]\n", "t:\n read: [\n  a,  # c\n  new\n ]\n"),
    ("---\n{a: 010}\n...\n", "---\n{a: 010, t: {read: [new]}}\n...\n"),
    ('{\n  "a": true\n}\n', '{\n  "a": true,\n  "t": {"read": ["new"]}\n}\n'),
    # What an alias shares stays as it was for the others.
    ("u: &x {read: [1.50]}\nt: *x\n", 'u: &x {read: [1.50]}\nt: {read: ["1.50", new]}\n'),
    ("t: &x {read: [a]}\nu: *x\n", "t: &x {read: [a, new]}\nu: {read: [a]}\n"),
    ("t: &x {read: [a]}\nu: {<<: *x}\n", "t: &x {read: [a, new]}\nu: {<<: {read: [a]}}\n"),
    ("u: &x {read: [a]}\nt:\n  <<: *x\n", "u: &x {read: [a]}\nt:\n  <<: *x\n  read: [a, new]\n"),
]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("before", "after"), CASES)
def test_an_item_is_added_in_the_style_of_the_file(before, after, end):
    if "\n" not in before:
        end = "\n"
    assert with_item(before.replace("\n", end)) == after.replace("\n", end)


def test_a_list_of_names_becomes_a_mapping_with_its_comments():
    new = {"roles": {"A": {"log": True}, "B": {}}}
    assert patching.patched("roles:\n- A  # c\n- B\n", "p", new) == (
        "roles:\n  A: {log: true}  # c\n  B: {}\n"
    )


def test_a_splice_that_would_read_otherwise_is_an_error():
    with pytest.raises(PolicyError, match="cannot be changed safely"):
        with_item("{t}")


@given(st.text(st.characters(codec="utf-8", max_codepoint=0xFFFF)), st.booleans())
def test_any_text_arrives_as_itself(item, as_json):
    data = {"t": {"read": ["a"]}}
    text = with_item(json.dumps(data) if as_json else yaml_writer.flow(data), item)
    assert text.isprintable() and patching.data_of(text, "p") == {"t": {"read": ["a", item]}}
