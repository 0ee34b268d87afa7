"""The PreToolUse hook, fed the payloads that Claude Code and Codex CLI document."""

import json
import shlex
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentwatch.bridges import hook
from tests.support.installation import AGENTWATCH

CLAUDE = {
    "session_id": "abc123",
    "transcript_path": "/home/me/.claude/projects/demo/abc123.jsonl",
    "cwd": "/home/me/demo",
    "permission_mode": "default",
    "hook_event_name": "PreToolUse",
    "tool_name": "Bash",
    "tool_input": {"command": "ls", "description": "List files", "timeout": 120000},
    "tool_use_id": "toolu_01ABC",
}
CODEX = {
    "session_id": "0199",
    "turn_id": "turn-1",
    "transcript_path": None,
    "cwd": "/home/me/demo",
    "model": "gpt-5-codex",
    "permission_mode": "default",
    "hook_event_name": "PreToolUse",
    "tool_name": "Bash",
    "tool_input": {"command": "ls"},
    "tool_use_id": "call_codex",
}


def payload(base, command, **fields):
    return {**base, "tool_input": {**base["tool_input"], "command": command}, **fields}


def output(given, launcher=("agentwatch",), **options):
    return hook.answer(given, launcher, "/bin/bash", **options)["hookSpecificOutput"]


def test_claude_code_keeps_its_other_inputs_and_its_own_prompt():
    rewritten = (
        "agentwatch call Bash --exact --id toolu_01ABC --agent-session=abc123"
        " --arg command=ls -- /bin/bash -c -- ls"
    )
    assert output(CLAUDE) == {
        "hookEventName": "PreToolUse",
        "updatedInput": {**CLAUDE["tool_input"], "command": rewritten},
    }
    assert output(CLAUDE, permission="ask")["permissionDecision"] == "ask"
    assert (
        "--role Explore" in output({**CLAUDE, "agent_type": "Explore"})["updatedInput"]["command"]
    )


def test_codex_gets_the_only_decision_under_which_it_rewrites():
    assert output(CODEX, permission="ask")["permissionDecision"] == "allow"


def test_a_patch_is_not_taken_for_a_shell_command():
    patch = payload(CODEX, "*** Begin Patch", tool_name="apply_patch")
    assert hook.answer(patch, ["agentwatch"], "/bin/bash") is None


AWKWARD = st.text("'\"`$\\;&|<>(){}*?!#~ \n\t-=aé", min_size=1, max_size=20)


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(command=AWKWARD, call_id=AWKWARD)
def test_a_real_shell_reads_the_command_and_the_id_as_plain_words(command, call_id):
    given = payload(CLAUDE, command, tool_use_id=call_id)
    line = output(given, launcher=["printf", "%s\\0"])["updatedInput"]["command"]
    words = subprocess.check_output(["bash", "-rc", line], text=True).split("\0")
    assert words[4:-1] == [
        call_id,
        "--agent-session=abc123",
        "--arg",
        f"command={command}",
        "--",
        "/bin/bash",
        "-c",
        "--",
        command,
    ]


def test_outside_a_run_it_blocks_unless_told_otherwise():
    def run(**env):
        return subprocess.run(
            [AGENTWATCH, "hook"], input=json.dumps(CLAUDE), text=True, capture_output=True, env=env
        )

    blocked, optional = run(), run(AGENTWATCH_OPTIONAL="1")
    assert (blocked.returncode, blocked.stdout) == (2, "") and "not in a run" in blocked.stderr
    assert (optional.returncode, optional.stdout) == (0, "")


def test_a_bug_in_the_hook_blocks():
    source = (
        "from agentwatch.bridges import hook; hook.parse = lambda text: 1 / 0\n"
        "from agentwatch.cli.main import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", source, "hook"], input=b"{}", capture_output=True)
    assert done.returncode == 2 and b"ZeroDivisionError" in done.stderr


# What both agents do: ask the hook, stop on status 2, and otherwise run what it hands back.
AGENT = """
    import json, subprocess

    results = []
    for text in json.load(open("payloads.json")):
        done = subprocess.run(["agentwatch", "hook"], input=text, text=True, capture_output=True)
        if done.returncode != 2:
            command = json.loads(done.stdout)["hookSpecificOutput"]["updatedInput"]["command"]
            done = subprocess.run(["bash", "-c", command], text=True, capture_output=True)
        results.append([done.returncode, done.stdout, done.stderr])
    print(json.dumps(results))
"""
POLICY = """
    version: 1
    extends: [builtin:default]
    tools:
      Bash:
        args: {command: {max_length: 200, otherwise: constrain}}
        when: '!args.command.contains("shred")'
        forbid: {read: [./private.txt]}
"""


def agent(aw, work, policy, payloads):
    texts = [each if isinstance(each, str) else json.dumps(each) for each in payloads]
    (work / "payloads.json").write_text(json.dumps(texts))
    done = aw.python(policy, AGENT)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.kernel
def test_each_command_is_a_call_that_the_kernel_holds_to_the_policy(aw, work):
    (work / "private.txt").write_text("hidden")
    peek = payload(CODEX, "cat private.txt")
    honest, peeked, blocked, long = agent(
        aw,
        work,
        POLICY,
        [
            payload(CLAUDE, 'echo "it\'s $((1 + 1))" > out.txt\ncat out.txt; exit 3'),
            peek,
            payload(CLAUDE, "echo shred > blocked.txt", tool_use_id="toolu_blocked"),
            payload(CLAUDE, "touch long.txt #" + "x" * 200, tool_use_id="toolu_long"),
        ],
    )
    assert honest[:2] == [3, "it's 2\n"]
    assert "hidden" not in peeked[1] and "private.txt" in peeked[2]
    assert blocked[0] == long[0] == 126
    assert not (work / "blocked.txt").exists() and not (work / "long.txt").exists()
    assert [c["id"] for c in aw.calls()][:3] == ["toolu_01ABC", "call_codex", "toolu_blocked"]
    assert [c["outcome"] for c in aw.calls()] == ["raised", "raised", "blocked", "blocked"]
    assert aw.calls(id="call_codex")[0]["args"] == {"command": "cat private.txt"}
    assert {e["call"] for e in aw.events(op="write", path=work / "out.txt")} == {"toolu_01ABC"}
    assert {(e["call"], e["path"]) for e in aw.breaches()} == {
        ("call_codex", f"{work}/private.txt")
    }

    assert agent(aw, work, None, [peek])[0][:2] == [0, "hidden"]
    assert [c["outcome"] for c in aw.calls()] == ["returned"]


@pytest.mark.kernel
def test_faults_block_and_name_their_cause(aw, work):
    faults = {
        "not valid JSON": "{",
        "not a JSON object": "[]",
        "`hook_event_name`": {**CLAUDE, "hook_event_name": "Stop"},
        "`tool_use_id`": {**CLAUDE, "tool_use_id": None},
        "`tool_input`": {**CLAUDE, "tool_input": "ls"},
        "`command` is missing": payload(CODEX, ["ls"]),
        "NUL": payload(CLAUDE, "ls\0"),
        "over the limit": payload(CLAUDE, shlex.join(["echo", "x" * 70_000])),
    }
    for cause, (status, _, said) in zip(
        faults, agent(aw, work, None, faults.values()), strict=True
    ):
        assert status == 2 and cause in said
    assert aw.calls() == []
