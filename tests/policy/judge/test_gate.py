import json
import os
from typing import Any

import pytest

from agentwatch.authoring import explain
from agentwatch.policy.judge import gate, literals
from agentwatch.policy.tables import PathLiteral
from tests.support.policies import Bench

READER = "tools: {t: {args: {path: {within: ./docs}}, allow: {read: '{path}'}}}"
FETCHER = "tools: {t: {allow: {connect: '{url}'}}}"


def call(bench: Bench, role: str | None = None, tool: str = "t", **args: Any) -> gate.GateDecision:
    return explain.decide(bench.compiled, tool, role, args).gate


def test_unknown_tools(bench: Bench) -> None:
    bench.compile("every_tool: {drop_env: A}")
    assert call(bench).decision == "block"
    compiled = bench.compile("unknown_tools: allow\nevery_tool: {drop_env: A}")
    decision = call(bench)
    assert (decision.decision, decision.drop_env) == ("allow", ["A"])
    assert decision.profile is compiled.residual


def test_roles(bench: Bench) -> None:
    bench.compile("tools: {t: {roles: [A]}, nobody: {roles: []}}")
    decisions = [call(bench, role).decision for role in ("A", "A\n", "a", "B", None)]
    assert decisions == ["allow", "allow", "block", "block", "block"]
    assert call(bench, "B").reason == "the role `B` may not use `t`; it is for: A (p.yaml:1)"
    assert call(bench, "A", "nobody").decision == "block"


def test_a_decision_carries_the_tools_settings(bench: Bench) -> None:
    bench.compile("""
        every_tool: {drop_env: A}
        tools:
          t:
            {log: true, approval: true, isolate: process, background: true, taints: x, refuses: y,
             drop_env: B, roles: {R: {drop_env: C, approval: {timeout: 1m}}}}
    """)
    decision = call(bench, "R")
    assert decision.decision == "log"
    assert decision[6:] == (60, "process", ["A", "B", "C"], True, ["x"], ["y"])
    assert call(bench, "other").approval is None


@pytest.mark.parametrize(
    ("check", "passing", "missing"),
    [
        ("max_length: 3", ["abc", "äöü", [1, 2, 3], 123], ["abcd", ["a"] * 4, {}, None, 1234]),
        ("min: 1, max: 9", [1, 9.0, "5", [2]], [0, 9.5, "10", "x", True, None, float("nan"), [10]]),
        ("pattern: '[0-9]{2}|a'", ["12", "a", 12], ["123", "12\n", "ab", "\udc80", "\ud800", {}]),
        ("pattern: '(a+)+'", ["aaa"], ["a" * 100_000 + "b"]),
        ("allowed_values: [no, 1, '2']", ["no", 1, "1", "2"], [False, True, 2, "NO", None]),
        ("max: 9, required: false", [None, 9], [10]),
    ],
)
def test_argument_checks(bench: Bench, check: str, passing: list[Any], missing: list[Any]) -> None:
    bench.compile(f"tools: {{t: {{args: {{x: {{{check}}}}}}}}}")
    assert [call(bench, x=value).decision for value in passing] == ["allow"] * len(passing)
    assert [call(bench, x=value).decision for value in missing] == ["block"] * len(missing)
    assert call(bench).decision == "allow"


def test_a_required_argument(bench: Bench) -> None:
    bench.compile("tools: {t: {args: {x: {required: true}}}}")
    assert call(bench).reason == "the argument `x` is missing (p.yaml:1)"


def test_clamping_keeps_the_type_and_precedes_other_checks(bench: Bench) -> None:
    bench.compile("""
        tools:
          t:
            args:
              n: [{max: 95}, {min: 0.5, max: 90, otherwise: constrain}]
              s: {max_length: 2, otherwise: constrain}
            when: "!has(args.s) || args.s == 'ab'"
    """)
    asked = {"n": 365, "s": "abc", "other": 1}
    decision = explain.decide(bench.compiled, "t", None, asked).gate
    assert (decision.decision, decision.args) == ("constrain", {"n": 90, "s": "ab", "other": 1})
    assert asked["n"] == 365
    assert [call(bench, n=n).args["n"] for n in ("365", 0, 0.1)] == ["90", 1, 0.5]
    assert [call(bench, n=n).decision for n in (90, "many")] == ["allow", "block"]


def test_a_condition_blocks_unless_it_is_true(bench: Bench) -> None:
    bench.compile("tools: {t: {when: \"role == 'A' && tool == 't' && args.go\"}}")
    assert call(bench, "A", go=True).decision == "allow"
    assert "is false" in call(bench, None, go=True).reason
    for args in ({}, {"go": 1}, {"go": "\udc80"}, {"go": 1 << 70}):
        assert "failed" in explain.decide(bench.compiled, "t", "A", args).reason


def test_a_condition_cannot_loop_for_long(bench: Bench) -> None:
    bench.compile("tools: {t: {when: 'args.l.all(a, args.l.all(b, a == b))'}}")
    assert "budget" in call(bench, l=[1] * 5000).reason


def test_a_pinned_tool_is_blocked_once_it_changes(bench: Bench) -> None:
    compiled = bench.compile(f"tools: {{t: {{sha256: {'A' * 64}}}}}")
    decisions = [
        gate.decide(
            compiled, "t", None, {}, resolve=os.path.realpath, source_sha256=source
        ).decision
        for source in ("a" * 64, "b" * 64, None)
    ]
    assert decisions == ["allow", "block", "block"]


def test_a_path_argument_grants_that_one_object(bench: Bench) -> None:
    bench.write("docs/a")
    bench.compile(READER)
    asked = {"tool": "t", "args": {"path": "docs/sub/../a"}}
    assert bench.explain("read", "docs/a", **asked).reason == "granted by p.yaml:1"
    assert not bench.allows("read", "docs/b", **asked)
    assert not bench.allows("write", "docs/a", **asked)
    for value in ("docs", "docs/*", "docs/**", "docs/{path}"):
        assert not bench.allows("read", "docs/a", tool="t", args={"path": value})


def test_a_tree_argument(bench: Bench) -> None:
    bench.compile(READER.replace("'{path}'", "'{path}/**'"))
    asked = {"tool": "t", "args": {"path": "docs/a/"}}
    assert bench.allows("read", "docs/a/b/c", **asked)
    assert not bench.allows("read", "docs/ab", **asked)


def test_a_path_outside_its_bounds_blocks_and_grants_nothing(bench: Bench) -> None:
    bench.write("docs/a")
    (bench.work / "docs/link").symlink_to(bench.home)
    bench.compile(READER.replace("./docs", "[./docs, './~']"))
    values: list[Any] = ["docs/../a", "docs2/a", "docs/link/a", "docs/link/../a", "/n", "~/a", ""]
    values += ["docs/a\0", "docs/" + "a" * 5000, 5, None, ["docs/a", "a"], ["docs/a"] * 33]
    for value in values:
        decision = call(bench, path=value)
        assert (decision.decision, decision.literals, decision.trees) == ("block", (), []), value
    assert "is missing" in call(bench).reason


def test_a_listed_name_cannot_be_pointed_elsewhere(bench: Bench) -> None:
    bench.compile(READER.replace("within: ./docs", "allowed_values: [a, 'b*']"))
    (literal,) = call(bench, path="b*").literals
    assert isinstance(literal, PathLiteral) and literal.path == f"{bench.work}/b*"
    (bench.work / "a").symlink_to("bc")
    assert call(bench, path="a").decision == "block"


def test_a_forbid_outranks_an_argument(bench: Bench) -> None:
    bench.compile(READER + "\nevery_tool: {forbid: {read: '**/.env'}}")
    found = bench.explain("read", "docs/.env", tool="t", args={"path": "docs/.env"})
    assert found.reason == "forbidden by p.yaml:2"


def test_a_url_grants_its_host_and_port_at_public_addresses(bench: Bench) -> None:
    bench.compile(FETCHER)
    decision = call(bench, url="HTTPS://A.example./x@b.example?y z")
    stored = json.loads(json.dumps(literals.to_json(decision.literals)))
    assert literals.from_json(stored) == decision.literals

    def reaches(address: str, port: int, name: str) -> bool:
        judge = decision.profile.judge_address
        return judge("connect", address, port, [name], False, decision.literals).allowed

    assert reaches("203.0.113.1", 443, "a.example")
    assert not reaches("203.0.113.1", 80, "a.example")
    assert not reaches("203.0.113.1", 443, "b.example")
    assert not reaches("10.0.0.1", 443, "a.example")
    assert decision.profile.judge_name("a.example", decision.literals).allowed
    assert not decision.profile.judge_name("b.a.example", decision.literals).allowed


@pytest.mark.parametrize(
    "url",
    [
        "http://a.example@b.example/",
        "http://a.example\\@b.example/",
        "http://a.example\t.b.example/",
        " http://a.example/",
        "http://*.example/",
        "http://a%2eexample/",
        "http://a.example:0/",
        "http://a.example:99999/",
        "http://a.example:80:81/",
        "http://2130706433/",
        "http://0x7f.1/",
        "http://0177.0.0.1/",
        "http://127.0.0.1/",
        "http://\uff11\uff12\uff17.0.0.1/",
        "http://0.0.0.0/",
        "http://localhost/",
        "http://[::ffff:169.254.169.254]/",
        "http://[fe80::1%25lo]/",
        "file:///etc/passwd",
        "gopher://a.example/",
        "a.example",
        None,
    ],
)
def test_an_odd_or_private_url_blocks(bench: Bench, url: str | None) -> None:
    bench.compile(FETCHER)
    decision = call(bench, url=url)
    assert (decision.decision, decision.literals) == ("block", ())


def test_a_url_within_other_targets(bench: Bench) -> None:
    bench.compile(FETCHER[:-2] + ", args: {url: {within: ['loopback:80', '*.a.example:443']}}}}")
    passing = ["http://127.0.0.1/", "http://localhost/", "https://b.a.example/"]
    urls = [*passing, "http://127.0.0.1:81/", "https://a.example/", "http://10.0.0.1/"]
    assert [url for url in urls if call(bench, url=url).decision == "allow"] == passing


def test_within_alone_tells_a_folder_from_a_host(bench: Bench) -> None:
    bench.compile("tools: {t: {args: {path: {within: docs}, url: {within: a.example}}}}")
    assert call(bench, path="docs/a", url="https://a.example/").decision == "allow"
    assert (
        call(bench, path="a").decision == call(bench, url="https://b.example").decision == "block"
    )


def test_a_role_first_file(bench: Bench) -> None:
    bench.compile("""
        policies:
          - role: Support
            allowed_tools:
              - name: t
                parameters: {id: {pattern: "^[0-9]{6}$"}}
            can_read_secrets: false
            can_access_payment_apis: false
          - {role: Admin, allowed_tools: [t]}
          - {role: Planner, allowed_tools: []}
    """)
    calls = [("Support", "123456"), ("Admin", "x"), ("Support", "x"), ("Planner", "123456")]
    decisions = [call(bench, role, id=value).decision for role, value in calls]
    assert decisions == ["allow", "allow", "block", "block"]
    assert call(bench, "Admin", "unlisted").decision == "block"
    assert ("*TOKEN*" in call(bench, "Support").drop_env, call(bench, "Admin").drop_env) == (
        True,
        [],
    )
    for action in (("connect", "api.stripe.com:443"), ("read", "keys/id_rsa")):
        assert bench.explain(*action, tool="t", role="Support").reason == "forbidden by p.yaml:2"
        assert bench.allows(*action, tool="t", role="Admin")
    assert bench.allows("write", "a", tool="t", role="Support")
