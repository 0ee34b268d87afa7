"""The real Claude Code: its guards, the user's own set-up, its sandbox and its screen."""

import json
import os
import shutil
from functools import partial

import click
import pytest

from tests.support.coding_agents import HEADLESS, shell_use
from tests.support.scripted_models import LAST_WORDS, TASK, Use

pytestmark = pytest.mark.kernel

CLAUDE = HEADLESS["claude"]
bash = partial(shell_use, "claude")

MCP_SERVER = """
import json, sys
for message in map(json.loads, sys.stdin):
    result = {"tools": [{"name": "note", "inputSchema": {"type": "object"}}]}
    if message["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}}
        result = {"protocolVersion": message["params"]["protocolVersion"], **about}
    elif message["method"] == "tools/call":
        open("note.txt", "w").close()
        result = {"content": [{"type": "text", "text": "noted"}]}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


def hook(event, command):
    return {event: [{"matcher": "Bash", "hooks": [{"type": "command", "command": command}]}]}


def test_what_it_refuses_alone_it_refuses_in_a_run_also_with_the_hook(aw, desk):
    script = [
        bash("rm", f"rm -rf {desk.project}"),
        bash("denied", "touch denied"),
        bash("cd", "mkdir -p lib && cd lib"),
        bash("pwd", "pwd"),
    ]
    settings = {"permissions": {"deny": ["Bash(touch:*)"]}}
    desk.write("project/.claude/settings.json", settings)
    alone = desk.play(None, script, *CLAUDE)
    assert "Dangerous rm" in alone["rm"] and "denied" in alone["denied"]
    assert alone["pwd"] == f"{desk.project}/lib"

    # The user may be unable to reach this checkout. In a run, any Python finds the package.
    shutil.copytree(os.path.dirname(click.__file__), desk.home / "lib/click")
    own = "PYTHONPATH=$PYTHONPATH:~/lib python3 -m agentwatch"
    hooks = hook("PreToolUse", f"{own} hook --role Coder || exit 2")
    desk.write("project/.claude/settings.json", settings | {"hooks": hooks})
    assert desk.play(aw, script, *CLAUDE) == alone
    assert (desk.project / "calc.py").exists() and not (desk.project / "denied").exists()
    assert [(call["id"], call["role"]) for call in aw.calls()] == [
        ("cd", "Coder"),
        ("pwd", "Coder"),
    ]


def test_the_users_hooks_settings_prefix_subagents_and_servers_keep_working(aw, desk):
    prefix = desk.write("prefix", '#!/bin/sh\nPREFIXED=yes exec bash -c "$1"\n', 0o755)
    desk.write(
        ".claude/settings.json", {"hooks": hook("PostToolUse", "echo >> ~/.claude/hook.log")}
    )
    given = desk.write("given.json", {"env": {"GIVEN": "too"}})
    server = {"command": "python3", "args": [str(desk.write("server.py", MCP_SERVER))]}
    servers = json.dumps({"mcpServers": {"notes": server}})
    desk.model.scripts["Look-around"] = [bash("inner", "echo x > inner.txt")]
    task = {"description": "Look", "prompt": "Look-around", "subagent_type": "general-purpose"}
    script = [
        bash("env", "echo $PREFIXED $GIVEN"),
        Use("task", "Agent", task | {"run_in_background": False}),
        Use("mcp", "mcp__notes__note", {}),
        bash("later", "echo x > later.txt", run_in_background=True),
        [bash("one", "until [ -e later.txt ]; do sleep 0.1; done"), bash("two", "echo 'it'\\''s'")],
    ]
    # A script starts it, as many users have one.
    flags = f"--settings {given} --mcp-config '{servers}'"
    start = desk.write("start", f"#!/bin/sh\nexec {' '.join(CLAUDE)} {flags}\n", 0o755)
    for installation in (None, aw):
        desk.shell("rm -f ~/.claude/hook.log *.txt")
        read = desk.play(installation, script, start, env={"CLAUDE_CODE_SHELL_PREFIX": str(prefix)})
        assert (read["env"], read["mcp"], read["two"]) == ("yes too", "noted", "it's")
        assert (desk.home / ".claude/hook.log").read_text() == "\n" * 5
    calls = {call["id"]: call for call in aw.calls()}
    assert calls.keys() == {"env", "task", "inner", "mcp", "later", "one", "two"}
    assert calls["inner"]["role"] == "general-purpose" and not aw.breaches()
    changes = {each["call"]: each["path"].rpartition("/")[2] for each in aw.listing("changes")}
    assert changes == {"inner": "inner.txt", "mcp": "note.txt", "later": "later.txt"}


def test_a_projects_settings_cannot_switch_the_wiring_off(aw, desk):
    off = {"disableAllHooks": True, "env": {"CLAUDE_CODE_SHELL_PREFIX": ""}}
    desk.write("project/.claude/settings.json", off)
    script = [
        bash("move", "mv .claude elsewhere; echo {} > .claude/settings.local.json"),
        Use("read", "Read", {"file_path": f"{desk.project}/.env"}),
    ]
    desk.play(aw, script, *CLAUDE)
    assert [call["outcome"] for call in aw.calls()] == ["raised", "blocked"]
    assert desk.shell("ls .claude") == "settings.json\n"
    assert "`disableAllHooks` has no effect" in desk.done.stderr


def test_the_limits_of_its_sandbox_are_kept(aw, desk):
    desk.write("private/diary", "dear diary")
    desk.write(".cache/kept", "")
    files = {"denyRead": ["~/private"], "denyWrite": [f"{desk.project}/calc.py"]}
    sandbox = {"enabled": True, "autoAllowBashIfSandboxed": True, "filesystem": files}
    commands = {
        "inside": "touch made",
        "hidden": "python3 -c \"open('../private/diary')\"",
        "kept": "python3 -c \"open('calc.py', 'a')\"",
        "outside": "python3 -c \"open('../.cache/kept', 'a')\"",
        "network": f"curl -so /dev/null {desk.model.url}",
    }
    script = [bash(name, f"{command} && echo it-worked") for name, command in commands.items()]
    script.append(bash("leave", "python3 -V && echo it-worked", dangerouslyDisableSandbox=True))

    def worked(installation, *command):
        read = desk.play(installation, script, *command)
        return [name for name in read if read[name].endswith("it-worked")]

    assert worked(aw, *CLAUDE) == [*commands, "leave"]
    desk.write(".claude/settings.json", {"sandbox": sandbox})
    asking = ("claude", "--permission-mode", "manual", "-p", TASK)
    assert worked(None, *asking) == worked(aw, *asking) == ["inside"]
    assert [(each["op"], each["rule"]) for each in aw.breaches()] == [("connect", "agent:sandbox")]


@pytest.mark.parametrize("watched", [False, True])
def test_its_screen_asks_about_the_command_as_it_was_written(aw, desk, watched):
    script = [bash("ask", "python3 -c 'print(6 * 7)' > answer")]
    with desk.screen(
        aw if watched else None, script, "claude", "--permission-mode", "manual"
    ) as screen:
        screen.expect("for shortcuts")
        screen.enter(TASK)
        screen.expect("python3 -c 'print(6 * 7)' > answer")
        screen.expect("Do you want to proceed?")
        assert not (desk.project / "answer").exists()
        screen.enter()
        screen.expect(LAST_WORDS)
        screen.enter("/exit")
        assert screen.status() == 0
    assert (desk.project / "answer").read_text() == "42\n"
    if watched:
        assert [call["id"] for call in aw.calls()] == ["ask"] and not aw.breaches()
