import json
import os
from typing import Any

import pytest

from agentwatch.analysis.loading import is_loading
from agentwatch.analysis.mentions import Mentions
from agentwatch.analysis.survey import Survey
from agentwatch.records import outcomes
from agentwatch.store.query.reader import Reader
from tests.support.story import ACTIVE, Story, hostile, leak, ordinary
from tests.support.typed_records import an_event


def _json(story: Story, *arguments: str) -> list[dict[str, Any]]:
    done = story.cli("report", "--json", *arguments, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def _sections(story: Story) -> list[dict[str, Any]]:
    with Reader(story.layout) as reader:
        return [section.to_json() for section in Survey(reader).sections()]


def test_it_sets_what_was_asked_and_granted_beside_what_was_done(story: Story) -> None:
    ordinary(story)
    run, clean, refused, shell, blocked, outside, summary = _json(story)
    assert run["name"] == "crew"
    assert (clean["breaches"], clean["unmentioned"], clean["unused_grants"]) == ([], [], [])
    assert clean["granted"][0]["target"] == "{path} = docs/a.txt" and clean["loading"] == 1
    assert [event["path"] for event in refused["breaches"]] == [f"{story.work}/keys/id_rsa"]
    assert [(event["op"], event["port"]) for event in shell["unmentioned"]] == [("connect", 80)]
    # Each of these shares its line with a grant that was used.
    assert [g["target"] for g in shell["unused_grants"]] == ["sh", "cat", "api.example.com:443"]
    assert blocked["granted"] == [] and blocked["signals"][0]["kind"] == "injection"
    assert [event["op"] for event in outside["actions"]] == ["exec", "connect"]
    assert (summary["breaches"], summary["prevented"], summary["not_prevented"]) == (2, 1, 1)
    assert summary["unused_grants"][-1]["scope"] == "tools.idle"


def test_the_text_has_the_same_findings(story: Story) -> None:
    ordinary(story)
    text = story.cli("report").stdout
    assert "BREACH   read    ./keys/id_rsa  refused  policy.yaml:3" in text
    assert "unasked  connect 127.0.0.1:80" in text
    assert "decision BLOCKED: no such tool\n" in text
    assert "signal   injection: asks to ignore instructions (heuristic)" in text
    assert "What this record cannot show" in text
    assert text.endswith("2 breaches (1 prevented, 1 NOT prevented)\n")


def test_one_call_is_found_in_its_own_run(story: Story) -> None:
    ordinary(story)
    ordinary(story)
    run, call, summary = _json(story, "--call", "call_2")
    assert (run["id"], call["uid"], summary["calls"]) == ("run0001", "uid2", 1)


def test_a_call_at_the_gateway_and_what_the_model_asked(story: Story) -> None:
    story.begin("mail", {"to": "ann"}, run=None, origin="gateway")
    assert "gateway only" in story.cli("report", "--call", "call_1").stdout
    story.start()
    story.begin("mail", {"to": "eve"}, intent={"no": 1, "uid": "uid1", "args": {"to": "ann"}})
    assert 'model    asked for to="ann"' in story.cli("report").stdout


def test_a_process_that_outlives_its_call(story: Story) -> None:
    story.start()
    with story.call("shell", {}) as call:
        story.did("exec", "/usr/bin/sleep", argv=["sleep", "9"], pid=101, ppid=100)
        story.did("exec", "/usr/bin/ls", argv=["ls"], pid=102, ppid=100)
        story.did("exit", exit_code=0, pid=102)
    assert [process["pid"] for process in _sections(story)[0]["outlived"]] == [101]
    story.did("exit", signal=9, pid=101, call=call)
    story.finish()
    assert [process["signal"] for process in _sections(story)[0]["outlived"]] == [9]


def test_audit_mode_and_losses_claim_no_protection(story: Story) -> None:
    story.start(mode="audit")
    call = story.begin("wipe", {}, decision="block", reason="no such tool")
    story.breached("delete", "docs/a.txt", call=call, outcome="ok", prevented=False, errno=0)
    story.end(call, complete=False)
    story.finish(lost=7)
    text = story.cli("report").stdout
    assert "would be blocked, but ran" in text and "1 NOT prevented" in text
    assert "Lost events: 7" in text and "events may be missing" in text
    assert "BLOCKED" not in text + story.cli("replay", "last").stdout


def test_a_flood_is_counted_and_cannot_crowd_out_a_breach(story: Story) -> None:
    story.start()
    with story.call("shell", {}):
        story.flood(1501, breach_at=1500)
    section = _sections(story)[0]
    assert (len(section["actions"]), section["omitted"], len(section["breaches"])) == (1000, 500, 1)


@pytest.mark.parametrize("environment", [{}, {"FORCE_COLOR": "1"}, {"PYTHONIOENCODING": "ascii"}])
def test_hostile_text_stays_text(story: Story, environment: dict[str, str]) -> None:
    hostile(story)
    text = story.cli("report", env=os.environ | environment, check=True).stdout
    assert "\x1b]0" not in text and "\x1b[31m\x9b" not in text and "\nFORGED" not in text
    assert not (ACTIVE - {"\x1b"}) & set(text)
    assert "[/bold][@click=app.quit]x[/]:smile:" in text


def test_json_is_ascii(story: Story) -> None:
    hostile(story)
    text = story.cli("report", "--json", check=True).stdout
    assert text.isascii() and text.replace("\n", "").isprintable() and "FORGED" in text


def test_bad_input_is_named(story: Story) -> None:
    ordinary(story)
    for arguments, complaint in {
        ("--run", "nope"): "there is no run 'nope'",
        ("--html", "missing/page.html"): "cannot write missing/page.html: No such file",
        ("--html", story.layout.store): "belongs to the store",
    }.items():
        done = story.cli("report", *arguments)
        assert done.returncode == 2 and complaint in done.stderr


@pytest.mark.parametrize(
    ("outcome", "prevented", "said"),
    [
        ("denied", True, "refused"),
        ("killed", True, "killed before it took effect"),
        ("killed", False, "NOT PREVENTED: killed afterwards"),
        ("ok", False, "NOT PREVENTED"),
        ("failed", False, "failed by itself"),
        ("denied", False, "denied"),
    ],
)
def test_only_prevented_reads_as_stopped(outcome: str, prevented: bool, said: str) -> None:
    event = an_event(verdict="breach", outcome=outcome, prevented=prevented)
    assert outcomes.long_result(event) == said


@pytest.mark.parametrize(
    ("argument", "event", "mentioned"),
    [
        ("cat docs/a.txt", {"op": "read", "path": "/w/docs/a.txt"}, True),
        ("cat docs/a.txt", {"op": "read", "path": "/etc/a.txt"}, False),
        ("grep -r x docs", {"op": "read", "path": "/w/docs/deep/a.txt"}, True),
        ("ls doc", {"op": "read", "path": "/w/docs/a.txt"}, False),
        ("wc *.txt", {"op": "read", "path": "/w/a.txt"}, True),
        ("echo 1 / 2", {"op": "read", "path": "/etc/shadow"}, False),
        ("my file.txt", {"op": "read", "path": "/w/my file.txt"}, True),
        ("mv a b", {"op": "rename", "path": "/w/a", "new_path": "/w/c"}, False),
        ("ls|wc", {"op": "exec", "path": "/usr/bin/wc", "argv": ["wc"]}, True),
        ("ls", {"op": "exec", "path": "/usr/bin/dash", "argv": ["sh", "-c", "ls"]}, True),
        ("ls", {"op": "exec", "path": "/usr/bin/curl", "argv": ["curl", "-d", "ls"]}, False),
        ("https://Example.com/x", {"op": "connect", "host": "example.com"}, True),
        ("https://notexample.com/", {"op": "connect", "host": "example.com"}, False),
        ("http://[::1]:80/", {"op": "connect", "address": "::1"}, True),
    ],
)
def test_mentions(argument: str, event: dict[str, Any], mentioned: bool) -> None:
    assert Mentions({"nested": [argument]}, "/w").cover(an_event(**event)) is mentioned


@pytest.mark.parametrize(
    ("changes", "folded"),
    [
        ({}, True),
        ({"path": "/w/.venv/lib/python3.12/site-packages/a.py"}, True),
        ({"path": "/w/helper.py", "rule": "builtin:python:9"}, True),
        ({"path": "/home/ann/secrets.so"}, False),
        ({"path": "/library/notes"}, False),
        ({"path": "/etc/passwd", "rule": "builtin:system:9"}, False),
        ({"op": "write"}, False),
        ({"verdict": "breach"}, False),
        ({"labels": ["web"]}, False),
    ],
)
def test_what_counts_as_loading(changes: dict[str, Any], folded: bool) -> None:
    event = {"op": "read", "verdict": "allow", "path": "/usr/lib/libc.so.6", "rule": "p.yaml:1"}
    assert is_loading(an_event(**event | changes)) is folded


def test_many_short_processes_do_not_hide_one_that_stays(story: Story) -> None:
    story.start()
    with story.call("shell", {}):
        for pid in range(200, 220):
            story.did("exit", exit_code=0, pid=pid)
        story.did("exec", "/usr/bin/sleep", argv=["sleep", "9"], pid=300)
    with Reader(story.layout) as reader:
        survey = Survey(reader)
        section, _ = survey.sections(listed=5)
        assert [process.pid for process in section.outlived] == [300]
        assert "Some calls had more processes than are listed." in survey.limits()


def test_an_incidents_report_has_its_calls_and_who_dealt_with_it(story: Story, tmp_path) -> None:
    leak(story)
    story.did("read", "docs/unrelated")
    story.cli("incidents", "close", "inc-a1", "--why", "<b>rotated</b>", check=True)
    story.cli("export", "--bundle", str(tmp_path / "case"), check=True)
    text = story.cli("report", "inc-a1", "--bundle", str(tmp_path / "case")).stdout
    for part in "inc-a1  high, closed", "deploy.key", "ALERT    inc-a1", "closed inc-a1: <b>rot":
        assert part in text
    assert "copy as Researcher" in text  # the call in between, which the evidence names
    assert "idle" not in text and "unrelated" not in text and text.endswith("1 alert\n")
    story.cli("report", "--html", "page.html", check=True)
    assert "closed inc-a1: &lt;b&gt;rotated" in (story.work / "page.html").read_text()
    summary = json.loads(story.cli("report", "--json").stdout.splitlines()[-1])
    assert [each["state"] for each in summary["incidents"]] == ["closed"]
    assert [each["action"] for each in summary["operator_actions"]] == ["close"]
