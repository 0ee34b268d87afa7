import json
import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentwatch.policy import verbs
from agentwatch.policy.binding.bind import bind
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.compile.compiler import Compiled, compile_policy
from agentwatch.policy.judge.profile import Verdict
from agentwatch.policy.language import load
from agentwatch.policy.matching import automata
from agentwatch.policy.mistakes import PolicyError
from agentwatch.policy.tables import Bit
from tests.support import reference
from tests.support.policies import Bench, table_bits

ROOT = "/nowhere"


def compiled(scope: object) -> Compiled:
    text = json.dumps({"orchestrator": scope}, ensure_ascii=False)
    return compile_policy(bind(load.load_text(text, "p.json", "/"), Machine(cwd="/")))


def of_bits(bits: int, verb: str) -> str:
    allow, forbid = verbs.PAIRS[verb]
    return "forbidden" if bits & forbid else "allowed" if bits & allow else "ungranted"


def of_verdict(verdict: Verdict) -> str:
    return "forbidden" if verdict.forbidden else "allowed" if verdict.allowed else "ungranted"


@reference.seeded(300)
@given(reference.rules(ROOT), st.lists(reference.paths(ROOT), min_size=12, max_size=12))
def test_tables_and_rule_names_agree_with_the_reference(
    rules: list[reference.Rule], paths: list[str]
) -> None:
    profile = compiled(reference.scope(rules)).orchestrator
    for path in [ROOT, *paths, *(rule.pattern.replace("*", "a") for rule in rules)]:
        if reference.is_above_a_write_grant(rules, path):
            continue
        bits = table_bits(profile.tables.paths, os.fsencode(path))
        for verb in ("read", "write"):
            expected = reference.verdict(rules, verb, path)
            assert of_bits(bits, verb) == expected, (verb, path)
            assert of_verdict(profile.judge_path(verb, path)) == expected, (verb, path)


@reference.seeded(200)
@given(reference.rules(ROOT, ["exec"]), st.lists(reference.arguments(), min_size=6, max_size=6))
def test_programs_and_arguments_agree_with_the_reference(
    rules: list[reference.Rule], argvs: list[list[str]]
) -> None:
    profile = compiled(reference.scope(rules)).orchestrator
    for path in {rule.pattern.replace("**", "a/b").replace("*", "a") for rule in rules}:
        for args in argvs:
            bits = table_bits(profile.tables.paths, os.fsencode(path))
            bits |= table_bits(profile.tables.argvs, os.fsencode("\0".join([path, *args, ""])))
            expected = reference.verdict(rules, "exec", path, args)
            assert of_bits(bits, "exec") == expected, (path, args)
            assert of_verdict(profile.judge_exec(path, args)) == expected, (path, args)


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("/n/a", ["/n/a", "/n/a/b/c"], ["/n/ab", "/n"]),
        ("/n/*", ["/n/a", "/n/.a"], ["/n", "/n/a/b"]),
        ("/n/**", ["/n", "/n/a/.b"], ["/na"]),
        ("/n/**/x", ["/n/x", "/n/a/b/x"], ["/n/ax", "/n/x/y"]),
        ("**/.env", ["/.env", "/n/a/.env"], ["/n/a.env", "/n/.envy"]),
        ("/n/[a]?", ["/n/[a]?"], ["/n/ab"]),
        (r"/n/\*", ["/n/*", "/n/*/a"], ["/n/a"]),
        (r"/n/\xff*", ["/n/\udcffa"], ["/n/\xffa"]),
        ("/n/*.pem", ["/n/a\nb.pem", "/n/\udcfe.pem"], ["/n/a.pem\n"]),
        ("/", ["/", "/n"], ["@abstract"]),
    ],
)
def test_what_a_pattern_covers(pattern: str, matching: list[str], others: list[str]) -> None:
    profile = compiled({"allow": {"read": [pattern]}}).orchestrator
    for path in matching + others:
        bits = table_bits(profile.tables.paths, os.fsencode(path))
        assert bool(bits & Bit.ALLOW_READ.value) == (path in matching), path
        assert profile.judge_path("read", path).allowed == (path in matching), path


def test_an_exception_lifts_only_its_own_rule() -> None:
    forbids = [{"path": "**/*.pem", "except": "**/cacert.pem"}, "/n/keys"]
    tables = compiled({"forbid": {"read": forbids}}).orchestrator.tables
    found = [
        of_bits(table_bits(tables.paths, path), "read")
        for path in (b"/n/a.pem", b"/n/cacert.pem", b"/n/keys/cacert.pem", b"/n/cacert.pem/a.pem")
    ]
    assert found == ["forbidden", "ungranted", "forbidden", "forbidden"]


def test_a_cut_argument_list_is_marked_where_more_could_forbid_it() -> None:
    rule = {"program": "/n/git", "args": [["**", "--force", "**"]]}
    argvs = compiled({"forbid": {"exec": [rule]}}).orchestrator.tables.argvs
    assert table_bits(argvs, b"/n/git\0push\0--fo") & Bit.MAY_FORBID.value
    assert not table_bits(argvs, b"/n/other\0push") & Bit.MAY_FORBID.value
    assert table_bits(argvs, b"/n/git\0--force\0x") & Bit.FINAL.value


def test_five_thousand_literals_share_their_states() -> None:
    names = [f"/n/folder{number % 50}/file{number}.txt" for number in range(5000)]
    tables = compiled({"allow": {"read": [*names, "**/*.md"]}}).orchestrator.tables
    assert sum(map(len, tables.paths)) < 200_000
    for name in random.Random(1).sample(names, 20):
        assert table_bits(tables.paths, name.encode()) & Bit.ALLOW_READ.value
        assert not table_bits(tables.paths, name.encode() + b"x") & Bit.ALLOW_READ.value


def test_patterns_that_multiply_are_split() -> None:
    forbids = [f"**/dir{number}/**/*.e{number}" for number in range(12)]
    profile = compiled({"forbid": {"read": forbids}}).orchestrator
    assert len(profile.tables.paths) > 2
    for number in range(12):
        for extension, verdict in ((number, "forbidden"), (number + 1, "ungranted")):
            path = f"/n/dir{number}/x/y.e{extension}".encode()
            assert of_bits(table_bits(profile.tables.paths, path), "read") == verdict


def test_a_pattern_past_the_state_limit_is_refused() -> None:
    with pytest.raises(PolicyError, match=r"p.json:1: .*limit of 4000 states"):
        compiled({"forbid": {"read": ["**/a" + "/*" * 14 + "/b"]}})


def test_too_many_automata_are_refused(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(automata, "SPARE_STATES", 10)
    with pytest.raises(PolicyError, match="limit of 16 automata"):
        compiled({"forbid": {"read": [f"**/many{n}/**/*.x{n}" for n in range(100)]}})


def test_profiles_and_later_compilations_share_automata(bench: Bench) -> None:
    text = "extends: builtin:python\ntools: {a: {allow: {read: ./a}}, b: {}}"
    first, second = bench.compile(text), bench.compile(text)
    assert first.profile("a", None).tables.paths[0] is second.orchestrator.tables.paths[0]
    assert first.profile("a", "any role") is first.profile("a", None)
    assert first.profile("unlisted", None) is first.residual
