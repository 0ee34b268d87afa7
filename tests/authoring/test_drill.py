"""`agentwatch drill`, which only asks the policy."""

import json

import pytest
from click.testing import CliRunner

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
