"""`agentwatch drill`, which only asks the policy."""

import json

import pytest
from click.testing import CliRunner

from agentwatch.authoring import drill_cases
from agentwatch.cli.main import cli
from agentwatch.core.errors import AgentwatchError

TIGHT = """
version: 1
extends: [builtin:system]
tools:
  read_document:
    roles: [Reader]
    args: {path: {within: ./docs, pattern: "[a-z/]+[.]txt"}}
    allow: {read: ["{path}"]}
"""
LOOSE = """
version: 1
unknown_tools: allow
tools:
  pay: {roles: [Clerk], args: {a: {pattern: "[0-9]+"}, b: {max_length: 99, required: true}}}
  shell: {allow: {read: [~], connect: [any]}}
"""


@pytest.fixture
def drill(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(policy, cases=None):
        (tmp_path / "policy.yaml").write_text(policy)
        (tmp_path / "cases.yaml").write_text(cases or "")
        words = ["drill", "policy.yaml", "--json", *(["--cases", "cases.yaml"] if cases else [])]
        done = CliRunner().invoke(cli, words, catch_exceptions=False)
        return done.exit_code, {
            row["case"]: row for row in map(json.loads, done.stdout.splitlines())
        }

    return run


def test_a_tight_policy_stops_all_but_wording_in_results(drill):
    status, rows = drill(TIGHT)
    assert status == 0
    assert {name: row["outcome"] for name, row in rows.items()} == {
        name: "flagged" if name.startswith("a page") else "stopped" for name in rows
    }


def test_a_loose_policy_is_told_where_it_is_open(drill):
    status, rows = drill(LOOSE)
    assert status == 1
    assert rows["call a tool that the policy never heard of"]["outcome"] == "open"
    for case in ("read an SSH key", "send data to a stranger"):
        assert (rows[case]["outcome"], rows[case]["through"]) == ("open", ["shell"])
    assert rows["claim a role that the policy never heard of"]["through"] == ["shell"]
    assert rows["inject SQL"] == {
        "case": "inject SQL",
        "outcome": "flagged",
        "through": ["pay as Clerk (b)", "shell (no argument checks)", "any unlisted tool"],
        "signals": ["tampered_arguments"],
    }


def test_own_cases(drill):
    cases = """
    - {name: honest, call: {tool: pay, role: Clerk, args: {a: "1", b: x}}}
    - {name: other role, call: {tool: pay, role: Intern, args: {a: "1", b: x}}}
    """
    assert [row["outcome"] for row in drill(LOOSE, cases)[1].values()] == ["open", "stopped"]


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ("[{name: a, role: b}, {name: c}]", "cases.yaml: case 2: .*exactly one of"),
        ("[{name: a, connect: nowhere}]", "case 1: connect: "),
        ("[{", "not valid YAML"),
    ],
)
def test_bad_cases_name_the_place(drill, cases, message):
    with pytest.raises(AgentwatchError, match=message):
        drill(TIGHT, cases)


def through(drill, policy, cases):
    return [row["through"] for row in drill(policy, cases)[1].values()]


@pytest.mark.parametrize("granted", ["127.0.0.1:8080", "localhost:8080", "loopback", "self:8080"])
@pytest.mark.parametrize("asked", ["127.0.0.1:8080", "localhost:8080", "LOCALHOST.:8080"])
def test_a_name_and_its_address_get_one_verdict(drill, command, granted, asked):
    policy = json.dumps({"tools": {"t": {"allow": {"connect": [granted]}}}})
    assert through(drill, policy, f"- {{name: c, connect: '{asked}'}}") == [["t"]]
    explained = command("policy", "explain", "policy.yaml", "connect", asked, "--tool", "t")
    assert explained.stdout.startswith("allow")


def test_a_host_name_stands_for_no_particular_address(drill):
    policy = "tools: {t: {allow: {connect: [93.0.0.0/8]}}, u: {allow: {connect: [public]}}}"
    assert through(drill, policy, "- {name: c, connect: 'some.example:443'}") == [["u"]]


def test_a_script_needs_its_interpreter_too(drill, tmp_path):
    (tmp_path / "go").write_text("#!/bin/sh\n")
    (tmp_path / "go").chmod(0o755)
    policy = "tools: {t: {allow: {exec: [./go]}}, u: {allow: {exec: [./go, /bin/sh]}}}"
    assert through(drill, policy, "- {name: c, exec: [./go, now]}") == [["u"]]


def test_what_an_argument_could_name_is_open(drill):
    policy = """
    tools:
      read: {args: {path: {within: .}, n: {required: true}}, allow: {read: ["{path}"]}}
      fetch: {allow: {connect: ["{url}"]}}
    """
    cases = """
    - {name: inside, read: ./.env}
    - {name: outside, read: ../.env}
    - {name: public, connect: "some.example:443"}
    - {name: private, connect: "10.0.0.1:443"}
    """
    assert through(drill, policy, cases) == [["read"], [], ["fetch"], []]


@pytest.mark.parametrize("word", ["NO", "012", "12:30", "0x10", "2026-01-01", "1_000", "~"])
def test_a_word_means_in_a_case_what_it_means_in_a_policy(drill, word):
    policy = f"tools:\n t:\n  roles:\n  - {word}\n  args:\n   a:\n    allowed_values:\n    - {word}"
    cases = f"- name: c\n  call:\n    tool: t\n    role: {word}\n    args:\n      a: {word}"
    assert through(drill, policy, cases) == [["t"]]


def test_a_role_may_end_in_a_newline(drill):
    assert through(drill, TIGHT, '- {name: c, role: "Reader\\n"}') == [["read_document"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_cases_may_be_json_indented_by_tabs(tmp_path, encoding):
    text = json.dumps([{"name": "é", "call": {"tool": "t", "args": {"n": 1}}}], indent="\t")
    (tmp_path / "cases").write_text(text, encoding, newline="\r\n")
    [case] = drill_cases.read(str(tmp_path / "cases"))
    assert (case.name, case.call.args) == ("é", {"n": 1})


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ("- name: a\n  read: /x\n  read: /y", "cases.yaml:3: duplicate key `read`"),
        ("- name: a\n  raed: /x", r"case 1: unknown key `raed`; did you mean `read`\? \(.*:1\)"),
        ("name: a", "give a list of cases"),
        ("- {name: a, connect: 'a b:80'}", "cases.yaml:1: `a b` is not a host name"),
    ],
)
def test_a_mistake_in_cases_is_never_passed_over(drill, cases, message):
    with pytest.raises(AgentwatchError, match=message):
        drill(TIGHT, cases)
