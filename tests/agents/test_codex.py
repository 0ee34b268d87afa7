"""The real Codex: its rules, its trust in hooks, its sandbox and its screen."""

import json
import re
from functools import partial

import pytest

from tests.support.coding_agents import HEADLESS, SECRET, shell_use
from tests.support.scripted_models import LAST_WORDS, TASK, Use

pytestmark = pytest.mark.kernel

CODEX = HEADLESS["codex"]
command = partial(shell_use, "codex")


def adding(file):
    return f"*** Begin Patch\n*** Add File: {file}\n+x\n*** End Patch"


def test_its_rules_hold_and_no_choice_of_shell_leaves_the_call(aw, desk):
    desk.write(".codex/rules/own.rules", 'prefix_rule(pattern=["touch"], decision="forbidden")\n')
    script = [
        command("ruled", "touch ruled"),
        command("other", "cat .env", shell="fish", login=False),
        command("terminal", "cat .env", tty=True),
        command("patch", f"apply_patch <<'END'\n{adding('patched')}\nEND\n"),
    ]
    alone = desk.play(None, script, *CODEX)
    assert SECRET in alone["other"] and SECRET in alone["terminal"] and "forbid" in alone["ruled"]
    desk.shell("rm patched")

    read = desk.play(aw, script, *CODEX)
    assert read["ruled"] == alone["ruled"] and not (desk.project / "ruled").exists()
    assert [each["call"] for each in aw.breaches()] == ["other", "terminal"]
    (change,) = aw.listing("changes")
    assert change["path"] == f"{desk.project}/patched"
    assert aw.calls(uid=change["call_uid"])[0]["tool"] == "apply_patch"


def test_each_tool_that_its_newer_models_call_from_code_is_a_call(aw, desk):
    commands = ", ".join(f'tools.exec_command({{cmd: "touch {name}"}})' for name in "ab")
    code = f"await Promise.all([{commands}]); await tools.apply_patch({json.dumps(adding('c'))})"
    desk.play(aw, [Use("code", "exec", code)], *CODEX, "--model", "gpt-6-sol")
    args = {call["uid"]: call["args"]["command"] for call in aw.calls()}
    made = {each["path"][-1]: args[each["call_uid"]] for each in aw.listing("changes")}
    assert made == {"a": "touch a", "b": "touch b", "c": adding("c")}


def test_only_the_hooks_that_the_user_trusts_run_beside_ours(aw, desk):
    def hooks(name):
        return {
            "hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": f"touch {name}"}]}]}
        }

    desk.write(".codex/hooks.json", hooks("users"))
    desk.write("project/.codex/hooks.json", hooks("repositorys"))
    hello = {
        "id": 1,
        "method": "initialize",
        "params": {"clientInfo": {"name": "t", "version": "1"}},
    }
    asks = [hello, {"method": "initialized"}, {"id": 2, "method": "hooks/list", "params": {}}]
    desk.write("asks", "".join(json.dumps(each) + "\n" for each in asks))
    listed = desk.shell(
        "(cat ../asks; until grep -q currentHash ../listed; do sleep 0.1; done)"
        " | timeout 60 codex app-server > ../listed; cat ../listed"
    )
    key, digest = re.search(
        r'"key":"([^"]*home/.codex/[^"]*)".*?"currentHash":"(.*?)"', listed
    ).groups()
    with (desk.home / ".codex/config.toml").open("a") as config:
        config.write(f'[hooks.state."{key}"]\ntrusted_hash = "{digest}"\n')
    for installation in (None, aw):
        desk.shell("rm -f users")
        desk.play(installation, [command("one", "true")], *CODEX)
        assert (desk.project / "users").exists() and not (desk.project / "repositorys").exists()
    assert [call["id"] for call in aw.calls()] == ["one"]


@pytest.mark.parametrize(
    ("mode", "allowed"),
    [("read-only", ["read"]), ("workspace-write", ["read", "inside", "temporary", "patch"])],
)
def test_the_limits_of_its_sandbox_are_kept(aw, desk, mode, allowed):
    """The policy allows each of these."""
    desk.write(".cache/kept", "")
    commands = {
        "read": "git status",
        "inside": "touch made",
        "temporary": "rm $(mktemp)",
        "git": "git commit --allow-empty -m Empty",
        "outside": "echo > ~/.cache/kept",
        "network": f"curl -so /dev/null {desk.model.url}",
    }
    script = [command(name, f"{text} && echo it-worked") for name, text in commands.items()]
    script.append(Use("patch", "apply_patch", adding("patched")))

    def worked(installation, sandbox, flags=()):
        desk.shell("rm -f made patched")
        read = desk.play(installation, script, "codex", "exec", "-s", sandbox, TASK, flags=flags)
        return [name for name in read if re.search("it-worked|Success", read[name])]

    assert worked(None, mode) == worked(aw, mode) == allowed
    assert not aw.breaches()
    if mode == "read-only":
        assert worked(aw, mode, ["--audit"]) == allowed
        assert worked(aw, "danger-full-access") == [*commands, "patch"]


def test_its_sandbox_works_in_a_tmpdir_that_it_has_used_before(aw, desk):
    folder = desk.shell("mktemp -d").strip()
    script = [command("c", "echo it-$((1+1))")]
    start = ("codex", "exec", "-s", "workspace-write", TASK)
    for installation in (None, aw):
        assert "it-2" in desk.play(installation, script, *start, env={"TMPDIR": folder})["c"]
    assert not aw.breaches()


@pytest.mark.parametrize("watched", [False, True])
def test_its_screen_asks_before_a_command_leaves_the_sandbox(aw, desk, watched):
    asks = {"sandbox_permissions": "require_escalated", "justification": "May I commit?"}
    script = [command("commit", "git commit --allow-empty -m Approved", **asks)]
    words = ("codex", "--model", "scripted", *([] if watched else ["--no-daemon"]))
    with desk.screen(aw if watched else None, script, *words, TASK) as screen:
        screen.expect("git commit --allow-empty -m Approved")
        screen.expect("Yes, proceed")
        assert desk.shell("git log -1 --format=%s") == "First\n"
        screen.enter()
        screen.expect(LAST_WORDS)
        screen.enter("/quit")
        assert screen.status() == 0
    assert desk.shell("git log -1 --format=%s") == "Approved\n"
    if watched:
        assert [call["id"] for call in aw.calls()] == ["commit"] and not aw.breaches()
