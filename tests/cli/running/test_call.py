"""`agentwatch call`, with a shell script as the orchestrator."""

import json
import textwrap

import pytest

POLICY = """\
version: 1
extends: [builtin:python]
everywhere:
  allow: {exec: [sh]}
tools:
  read:
    roles: [Reader]
    args: {path: {within: .}}
    allow: {exec: [cat], read: ["{path}"]}
  export:
    args: {days: {max: 90, otherwise: constrain}}
    drop_env: [DROPPED]
"""


@pytest.fixture
def script(aw):
    def run(text):
        env = {"DROPPED": "hunter2"}
        return aw.run(POLICY, "sh", "-c", textwrap.dedent(text), env=env, check=True)

    return run


@pytest.mark.kernel
def test_a_command_is_held_to_its_call(aw, work, script):
    for name in "ab":
        (work / name).write_text(f"{name}\n")
    done = script("""
        agentwatch call read --id one --role Reader --arg path=a -- cat a b; echo $?
        agentwatch call read --id two --role Writer --arg path=b -- cat b; echo $?
    """)
    assert done.stdout.split() == ["a", "1", "126"]
    assert [(c["id"], c["decision"]) for c in aw.calls()] == [("one", "allow"), ("two", "block")]
    assert [event["call"] for event in aw.events(path=work / "a")] == ["one"]
    [breach] = aw.breaches()
    assert (breach["call"], breach["path"], breach["prevented"]) == ("one", f"{work}/b", True)
    assert breach["rule"] in done.stderr and "blocked call two of read" in done.stderr


@pytest.mark.kernel
def test_clamped_arguments_and_exit_statuses(script):
    done = script("""
        agentwatch call export --arg days=500 -- sh -c 'echo $AGENTWATCH_ARGS $DROPPED; exit 7'
        echo $?
        agentwatch call export --exact --arg days=500 -- sh -c 'echo ran'; echo $?
        agentwatch call export --arg days=1 -- sh -c 'kill -TERM $PPID; while :; do :; done'
        echo $?
        agentwatch call export --arg days=1 -- no-such-program; echo $?
    """)
    arguments, *statuses = done.stdout.splitlines()
    assert int(json.loads(arguments)["days"]) == 90
    assert statuses == ["7", "126", "143", "127"]


def test_outside_a_run_nothing_is_started(own, work):
    done = own.cli("call", "t", "--", "touch", "ran")
    assert (done.returncode, (work / "ran").exists()) == (126, False)
    assert "agentwatch run" in done.stderr
    done = own.cli("call", "t", "--arg", "days", "--", "true")
    assert done.returncode == 2 and "'days' is not NAME=VALUE" in done.stderr
