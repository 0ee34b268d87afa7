"""Role names with `*`: alone, against each other, and across `extends`."""

import pytest

from agentwatch.authoring import explain
from agentwatch.policy.matching.role_names import entry_for
from tests.support.policies import Bench


def admitted(bench: Bench, *roles: str | None) -> list[str | None]:
    return [role for role in roles if not explain.decide(bench.compiled, "t", role, {}).blocked]


@pytest.mark.parametrize(
    "entry, yes, no",
    [
        ("* Researcher", "AI Researcher", "Researcher"),
        ("* Researcher", "* Researcher", "AI Researcher II"),
        ("a*b*a", "aba", "ab"),
        ("ab*ba", "abba", "aba"),
        ("5\\* chef", "5* chef", "55 chef"),
        ("5\\* chef", "5\\* chef", "5\\x chef"),
        ("a?[b]*", "a?[b]\nc", "axb"),
        ("*a" * 100 + "b", "a" * 255 + "b", "a" * 256),
    ],
)
def test_what_an_entry_matches(entry: str, yes: str, no: str) -> None:
    assert (entry_for(yes, [entry]), entry_for(no, [entry])) == (entry, None)


def test_a_star_admits_any_role_but_no_call_without_one(bench: Bench) -> None:
    bench.compile("tools: {t: {roles: ['*']}}")
    assert admitted(bench, "A", "*", None, " ") == ["A", "*"]


def test_the_closest_entry_gives_the_scope(bench: Bench) -> None:
    bench.compile("""
        tools:
          t:
            roles:
              "*": {allow: {read: ./any}}
              "* Researcher": {allow: {read: ./some}}
              AI Researcher: {allow: {read: ./one}}
    """)
    for role, own in (("Writer", "any"), ("Sea Researcher", "some"), ("AI Researcher\n", "one")):
        names = ("any", "some", "one")
        assert [n for n in names if bench.allows("read", n, tool="t", role=role)] == [own]


@pytest.mark.parametrize("base, own", [("* Intern", "AI Intern"), ("AI Intern", "* Intern")])
def test_two_lists_leave_the_roles_that_both_admit(bench: Bench, base: str, own: str) -> None:
    bench.write("base.yaml", "tools: {t: {roles: {'" + base + "': {forbid: {read: ./pay}}}}}")
    bench.compile("extends: base.yaml\ntools: {t: {roles: {'" + own + "': {allow: {read: .}}}}}")
    assert admitted(bench, "AI Intern", "Sea Intern") == ["AI Intern"]
    assert bench.allows("read", "notes", tool="t", role="AI Intern")
    assert not bench.allows("read", "pay", tool="t", role="AI Intern")


def test_a_pattern_cannot_shed_the_forbid_of_a_base(bench: Bench) -> None:
    bench.write("base.yaml", "tools: {t: {roles: {'*': {}, '* Intern': {forbid: {read: ./pay}}}}}")
    bench.compile("extends: base.yaml\ntools: {t: {allow: {read: .}, roles: ['AI *']}}")
    assert admitted(bench, "AI Intern", "Sea Intern") == ["AI Intern"]
    assert not bench.allows("read", "pay", tool="t", role="AI Intern")
    bench.compile("extends: base.yaml\ntools: {t: {allow: {read: .}, roles: ['*']}}")
    assert bench.allows("read", "pay", tool="t", role="Boss")
    assert not bench.allows("read", "pay", tool="t", role="AI Intern")
