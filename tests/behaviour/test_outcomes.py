"""How each call ended, the warning of a run with no call, and `run --fail-on`."""

import csv
import json

import pytest

from tests.support.installation import PATIENCE, until

pytestmark = pytest.mark.kernel

POLICY = """\
version: 1
extends: [builtin:python]
everywhere:
  allow: {exec: [sh]}
tools:
  plain: {}
  apart: {isolate: process}
  export: {args: {days: {max: 90, otherwise: constrain}}}
  pay: {approval: true}
"""

EVERY_WAY = """
    import asyncio, contextlib, os
    from agentwatch import tool, tool_call

    def act(how):
        if how == "raise":
            raise ValueError
        if how == "die":
            os.kill(os.getpid(), 9)
        if how == "exit":
            os._exit(0)
        if how == "nest":
            tool(name="unlisted")(act)("return")

    async def act_async(how):
        await asyncio.sleep(60 if how == "hang" else 0)
        act(how)

    def block(name, how):
        with tool_call(name, {"how": how}):
            act(how)

    def function(name, how):
        tool(name=name)(act)(how)

    def coroutine(name, how):
        asyncio.run(asyncio.wait_for(tool(name=name)(act_async)(how), 1 if how == "hang" else 60))

    for way, name, how in CASES:
        with contextlib.suppress(Exception):
            globals()[way](name, how)
"""


def test_python_calls(aw):
    cases = {
        ("function", "plain", "return"): ["returned"],
        ("function", "plain", "raise"): ["raised"],
        ("function", "unlisted", "return"): ["blocked"],
        ("function", "plain", "nest"): ["raised", "blocked"],
        ("block", "plain", "return"): ["returned"],
        ("block", "plain", "raise"): ["raised"],
        ("block", "apart", "return"): ["blocked"],
        ("coroutine", "plain", "return"): ["returned"],
        ("coroutine", "plain", "raise"): ["raised"],
        ("coroutine", "plain", "hang"): ["raised"],
        ("function", "apart", "return"): ["returned"],
        ("function", "apart", "raise"): ["raised"],
        ("function", "apart", "die"): ["killed"],
        ("coroutine", "apart", "exit"): ["killed"],
        ("function", "plain", "die"): ["killed"],
    }
    assert aw.python(POLICY, EVERY_WAY.replace("CASES", repr(list(cases)))).returncode == 137
    expected = [outcome for outcomes in cases.values() for outcome in outcomes]
    assert [call["outcome"] for call in aw.calls()] == expected


def test_commands_and_what_shows_them(aw):
    script = """
        agentwatch call plain -- sh -c :
        agentwatch call plain -- sh -c 'exit 1'
        agentwatch call plain -- sh -c 'kill -KILL $$'
        agentwatch call export --exact --arg days=500 -- sh -c :
    """
    assert aw.run(POLICY, "sh", "-c", script).returncode == 126
    expected = ["returned", "raised", "killed", "blocked"]

    def shown(*command):
        return aw.cli(*command, "--run", "last", check=True).stdout.splitlines()

    assert [line.split()[-2] for line in shown("calls")[1:4]] == expected[:3]
    badges = [line.split()[0] for line in shown("report") if "[call_" in line]
    assert badges == ["ok", "raised", "KILLED", "BLOCKED"]
    ends = [line for line in shown("replay") if "call ended" in line]
    assert [line.rpartition(": ")[2].split()[0] for line in ends] == expected
    table = csv.DictReader(shown("export", "--only", "calls", "--format", "csv"))
    assert [row["outcome"] for row in table] == expected
    ocsf = map(json.loads, shown("export", "--only", "calls", "--format", "ocsf"))
    assert [each["status_detail"] for each in ocsf] == expected


def test_a_stopped_run_kills_its_open_call_and_blocks_the_one_that_waits(aw):
    script = "agentwatch call pay -- sh -c : & agentwatch call plain -- sh -c 'echo; read x'"
    process = aw.spawn(*aw.run_args(POLICY, "sh", "-c", script))
    process.stdout.readline()
    until(lambda: aw.ask("approvals")["approvals"])
    assert [call["outcome"] for call in aw.calls()] == [None, None]
    aw.ask("stop", run=aw.runs()[-1]["id"])
    process.wait(PATIENCE)
    outcomes = {call["tool"]: call["outcome"] for call in aw.calls()}
    assert outcomes == {"pay": "blocked", "plain": "killed"}


BREACH = "read line < secret; :"
BLOCK = "agentwatch call unlisted -- sh -c :; :"
CLOSED = POLICY.replace(
    "  allow: {exec: [sh]}", "  allow: {exec: [sh]}\n  forbid: {read: [./secret]}"
)


@pytest.mark.parametrize(
    ("script", "flags", "status"),
    [
        (BREACH, "", 0),
        (BREACH, "--fail-on=breach", 3),
        (BREACH, "--fail-on=block", 0),
        (BREACH, "--fail-on=breach --audit", 3),
        (BREACH + "; exit 5", "--fail-on=breach", 5),
        (BLOCK, "--fail-on=breach", 0),
        (BLOCK, "--fail-on=breach --fail-on=block", 3),
        (BLOCK, "--fail-on=block --audit", 3),
        ("agentwatch call export --exact --arg days=500 -- sh -c :; :", "--fail-on=block", 3),
        ("agentwatch call plain -- sh -c :", "--fail-on=breach --fail-on=block", 0),
    ],
)
def test_fail_on(aw, work, script, flags, status):
    (work / "secret").write_text("x\n")
    done = aw.run(CLOSED, "sh", "-c", script, flags=flags.split())
    assert done.returncode == status, done.stderr
    assert ("--fail-on" in done.stderr) == (status == 3)
    assert aw.runs()[-1]["exit_code"] == (0 if status == 3 else status)


def test_in_audit_mode_a_call_that_would_be_blocked_has_its_own_outcome(aw):
    aw.run(POLICY, "sh", "-c", BLOCK, flags=["--audit"], check=True)
    assert [(call["decision"], call["outcome"]) for call in aw.calls()] == [("block", "returned")]


@pytest.mark.parametrize(
    ("rules", "script", "warns"),
    [
        ("tools: {plain: {}}", ":", True),
        ("every_tool: {forbid: {connect: [example.com]}}", ":", True),
        ("every_tool: {forbid: {read: [./secret]}}", ":", True),
        ("tools: {plain: {}}", "agentwatch call plain -- sh -c :", False),
        ("orchestrator: {forbid: {read: [./secret]}}", ":", False),
    ],
)
def test_a_run_with_no_call_warns_of_the_users_rules_for_tools(aw, rules, script, warns):
    policy = aw.policy(f"version: 1\nextends: [builtin:default, builtin:no-secrets]\n{rules}\n")
    said = aw.run(policy, "sh", "-c", script, check=True).stderr
    warning = f"the run made no call, so no rule for tools was applied, such as that at {policy}:3"
    for text in said, aw.cli("report", check=True).stdout:
        assert (warning in text, "no call" in text) == (warns, warns), text
