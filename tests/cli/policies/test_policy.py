import hashlib
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner, Result

from agentwatch.cli.main import cli
from agentwatch.cli.support import prevention
from tests.support.policies import SAMPLE, Bench


@pytest.fixture(autouse=True)
def _in_the_working_folder(bench: Bench, monkeypatch: pytest.MonkeyPatch) -> None:
    bench.write("p.yaml", SAMPLE)
    monkeypatch.chdir(bench.work)
    monkeypatch.setenv("AGENTWATCH_STATE_DIR", str(bench.root / "state"))


def policy(*words: str) -> Result:
    return CliRunner().invoke(cli, ["policy", *words], catch_exceptions=False)


@pytest.mark.parametrize("lacks", [{}, {"holds": "no listener"}])
def test_check_names_the_rules_that_can_only_be_killed_for(
    monkeypatch: pytest.MonkeyPatch, lacks: dict[str, str]
) -> None:
    monkeypatch.setattr(prevention, "lacks", lambda: lacks)
    result = policy("check", "p.yaml")
    assert result.exit_code == 0
    named = "p.yaml:11: the tracepoint engine cannot refuse, only kill" in result.output
    assert named == ("note: a run has no warden here: no listener" in result.output) == bool(lacks)


@pytest.mark.parametrize(
    ("words", "response"),
    [("read a", "ask"), ("delete a", "ask"), ("read b", "kill"), ("exec ls", "deny")],
)
def test_explain_says_what_would_be_asked_about(bench: Bench, words: str, response: str) -> None:
    bench.write("p.yaml", "{on_ungranted: ask, everywhere: {forbid: {read: b}}}")
    result = policy("explain", "p.yaml", *words.split())
    assert result.exit_code == 1 and result.output.endswith(f"; response: {response}\n")
    assert ("it would wait for a person" in result.output) == (response == "ask")


def test_check_lists_every_mistake_and_exits_2(bench: Bench) -> None:
    bench.write("p.yaml", 'mode: "\\e[2J"\ntools: {a: {alow: {}}}')
    command = [sys.executable, "-m", "agentwatch", "policy", "check", "p.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.splitlines() == [
        "agentwatch: p.yaml:1: mode: `\\x1b[2J` is not a choice here; choose from audit, enforce",
        "p.yaml:2: tools.a: unknown key `alow`; did you mean `allow`?",
    ]


def test_show_prints_the_text_that_is_hashed(bench: Bench) -> None:
    shown = policy("show", "p.yaml").stdout_bytes
    assert hashlib.sha256(shown).hexdigest() == bench.load(SAMPLE).sha256
    assert policy("show", "default").output == policy("show", "builtin:default").output


@pytest.mark.parametrize(
    ("words", "status", "verdict", "rule"),
    [
        ("read a", 0, "allow", "p.yaml:9"),
        ("read a.pem", 1, "breach", "p.yaml:7"),
        ("--tool shell --role Writer exec env -- -u A", 0, "allow", "p.yaml:16"),
        ("--tool shell --role Writer exec env -- env -0", 0, "allow", "p.yaml:16"),
        ("--tool shell --role Writer exec env -- -i", 1, "breach", "p.yaml:14"),
        ("--tool shell --role Other exec ls", 1, "block", None),
        ("--tool read_document --arg path=docs/a read docs/a", 0, "allow", "p.yaml:23"),
        (
            "--tool fetch --arg url=https://a.example connect b.example:443",
            1,
            "breach",
            "p.yaml:24",
        ),
    ],
)
def test_explain(words: str, status: int, verdict: str, rule: str | None) -> None:
    result = policy("explain", "p.yaml", "--json", *words.split())
    found = json.loads(result.output)
    assert (result.exit_code, found["verdict"], found["rule"]) == (status, verdict, rule)
