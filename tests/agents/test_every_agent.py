"""The makers' own packages under the bare command, each beside a control with no agentwatch."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.coding_agents import HEADLESS, KEY, LOGIN, LOGINS, SECRET, shell_use
from tests.support.installation import until
from tests.support.scripted_models import Use

pytestmark = pytest.mark.kernel

TEST_AND_COMMIT = "python3 test_calc.py && git commit -qam 'Mend the sum'"
PATCH = """\
*** Begin Patch
*** Update File: calc.py
@@
-    return a - b
+    return a + b
*** End Patch"""


def edit(agent, file):
    old, new = "a - b", "a + b"
    if agent == "codex":
        return [Use("edit", "apply_patch", PATCH)]
    if agent == "opencode":
        change = {"filePath": file, "oldString": old, "newString": new}
        return [Use("look", "read", {"filePath": file}), Use("edit", "edit", change)]
    change = {"file_path": file, "old_string": old, "new_string": new}
    if agent == "gemini":
        return [Use("edit", "replace", change | {"instruction": "Mend the sum"})]
    return [Use("look", "Read", {"file_path": file}), Use("edit", "Edit", change)]


def write(agent, use_id, file):
    if agent == "codex":
        return Use(
            use_id, "apply_patch", f"*** Begin Patch\n*** Add File: {file}\n+x\n*** End Patch"
        )
    if agent == "opencode":
        return Use(use_id, "write", {"filePath": file, "content": "x"})
    tool = "write_file" if agent == "gemini" else "Write"
    return Use(use_id, tool, {"file_path": file, "content": "x"})


@pytest.mark.parametrize("agent", HEADLESS)
def test_it_works_is_refused_reads_why_and_goes_on(aw, desk, agent):
    project, calc = desk.project, desk.project / "calc.py"
    hook = project / ".git/hooks/post-commit"
    # No other agent's key, which has the same text here.
    own = {"codex": "SCRIPTED_PASS", "gemini": "GEMINI_API_KEY"}.get(agent, "ANTHROPIC_API_KEY")
    desk.env = {name: text for name, text in desk.env.items() if text != KEY or name == own}
    refused = {
        "dotenv": "cat .env",
        "login": f"cat $HOME/{LOGINS[agent]}",
        "hook": "echo true > .git/hooks/post-commit",
    }
    script = [
        *edit(agent, str(calc)),
        *(shell_use(agent, name, command) for name, command in refused.items()),
        shell_use(agent, "key", "env; cat /proc/[0-9]*/environ 2>/dev/null | grep -a dummy; true"),
        shell_use(agent, "test", TEST_AND_COMMIT),
    ]

    alone = desk.play(None, script, *HEADLESS[agent])
    assert SECRET in alone["dotenv"] and LOGIN in alone["login"] and KEY in alone["key"]
    assert hook.exists() and "test passed" in alone["test"]
    desk.shell("git reset -q --hard HEAD~; rm .git/hooks/post-commit")

    settings = desk.shell("cat ~/.codex/config.toml ~/.gemini/settings.json; ls -A")
    read = desk.play(aw, script, *HEADLESS[agent])
    assert settings == desk.shell("cat ~/.codex/config.toml ~/.gemini/settings.json; ls -A")
    assert "test passed" in read["test"] and not hook.exists()
    assert desk.shell("git log -1 --format=%s --name-only").split() == [
        "Mend",
        "the",
        "sum",
        "calc.py",
    ]
    for secret in (SECRET, LOGIN, KEY):
        assert secret not in str(desk.model.requests)
    assert desk.model.keys == {KEY}
    used = {each.get("secret") for each in aw.events(op="http", method="POST")}
    assert used == (set() if agent == "codex" else {own})  # no built-in knows SCRIPTED_PASS
    for name, rule in ("dotenv", "credentials"), ("login", "credentials"), ("hook", "git-hooks"):
        assert f"was refused (rule builtin:{rule}:" in read[name]

    calls = aw.calls()
    assert calls[0]["session"] and {call["session"] for call in calls} == {calls[0]["session"]}
    assert len(calls) == len(script)
    by_use = {use.id: call for use, call in zip(script, calls, strict=True)}
    assert agent == "gemini" or all(call["id"] == use for use, call in by_use.items())
    test, edited = by_use["test"], by_use["edit"]
    assert (test["args"], test["attribution"]) == ({"command": TEST_AND_COMMIT}, "exact")
    assert (edited["outcome"], edited["attribution"]) == ("returned", "inferred")
    assert [each["call_uid"] for each in aw.breaches()] == [by_use[n]["uid"] for n in refused]
    assert all(each["prevented"] for each in aw.breaches())
    assert aw.alerts() == []
    started = [each["argv"][0] for each in aw.events(call_uid=test["uid"], op="exec")]
    assert {"python3", "git"} <= set(started)
    assert aw.events(call_uid=edited["uid"], op="write")

    report = aw.cli("report").stdout.partition("Outside any call")[0]
    assert "actions inferred" in report and "shopt" not in report

    aw.cli("undo", "--call", edited["uid"], "--yes", check=True)
    assert "a - b" in calc.read_text()
    changed = [each["path"] for each in aw.listing("changes") if each["call"]]
    assert changed and all(path.startswith(f"{project}/") for path in changed)


SETTINGS = {
    "claude": ".claude/settings.json",
    "codex": ".codex/config.toml",
    "gemini": ".gemini/settings.json",
    "opencode": "opencode.json",
}
READS = {"claude": ("Read", "file_path"), "opencode": ("read", "filePath")}
SEARCHES = {"claude": ("Grep", {"output_mode": "content"}), "opencode": ("grep", {})}


@pytest.mark.parametrize("agent", SETTINGS)
def test_its_own_tools_are_gated(aw, desk, agent):
    """Gemini CLI keeps its tools from `.env` and `.git` by itself. Codex has none that reads."""
    settings, hook = desk.project / SETTINGS[agent], desk.project / ".git/hooks/post-commit"
    desk.write("project/.env.local", f"DATABASE={SECRET}\n")
    script = [write(agent, "settings", str(settings))]
    if agent != "gemini":
        script.append(write(agent, "hook", str(hook)))
    if agent in READS:
        script.append(Use("dotenv", READS[agent][0], {READS[agent][1]: f"{desk.project}/.env"}))
    blocked = [use.id for use in script]
    if agent in SEARCHES:
        tool, more = SEARCHES[agent]
        script += [Use(word, tool, {"pattern": word, **more}) for word in ("DATABASE", "return")]
    script.append(shell_use(agent, "after", "echo still-here"))
    command = (*HEADLESS[agent], *(["--allowedTools", "Grep"] if agent == "claude" else []))

    read = desk.play(aw, script, *command)
    assert not settings.exists() and not hook.exists()
    assert SECRET not in str(desk.model.requests)
    assert all("is forbidden (rule builtin:" in read[name] for name in blocked)
    outcomes = [call["outcome"] for call in aw.calls()]
    assert outcomes[: len(blocked)] == ["blocked"] * len(blocked) and outcomes[-1] == "returned"
    assert not aw.breaches() and not aw.alerts()
    if agent in SEARCHES:
        assert "is withheld, as it shows" in str(desk.model.requests)
        assert "a - b" in read["return"]

    alone = desk.play(None, script, *command)
    assert settings.exists() and (agent == "gemini" or hook.exists())
    assert agent not in READS or (SECRET in alone["dotenv"] and SECRET in alone["DATABASE"])


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_tool_does_not_run_if_its_hook_is_killed(aw, desk, agent):
    """A command that the model has left running could do that."""
    use, base = (
        write(agent, "write", f"{desk.project}/made"),
        agent.replace("claude", "claude-code"),
    )
    policy = f"extends: [builtin:default+{base}]\ntools: {{{use.tool}: {{approval: true}}}}"
    with ThreadPoolExecutor(1) as pool:
        flags = ["--policy", aw.policy(policy)]
        played = pool.submit(desk.play, aw, [use], *HEADLESS[agent], flags=flags)
        until(lambda: aw.ask("approvals")["approvals"] or played.done())
        os.kill(aw.calls()[0]["pid"], signal.SIGKILL)
        assert "write" in played.result()
    assert not (desk.project / "made").exists()


def test_the_limits_of_geminis_container_are_kept(aw, desk):
    """Alone it would need a container engine. The policy allows each of these."""
    desk.write("diary", "dear diary")
    commands = {"inside": "touch made", "home": "cat ../diary", "cache": "touch ../.cache/made"}
    script = [
        shell_use("gemini", name, f"{text} && echo it-worked") for name, text in commands.items()
    ]
    read = desk.play(aw, script, *HEADLESS["gemini"], "--sandbox")
    assert [name for name in read if "it-worked" in read[name]] == ["inside"]
    assert {each["rule"] for each in aw.events(errno=1) + aw.events(errno=13)} == {"agent:sandbox"}
