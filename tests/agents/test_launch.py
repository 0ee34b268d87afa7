"""What each agent is started with, given the user's own options and files."""

import json

import pytest

from agentwatch.agents import bubblewrap
from agentwatch.agents.base import Surroundings, WiringNotes
from agentwatch.agents.known import AGENTS
from agentwatch.core.errors import AgentwatchError

DISTRUSTED = {"/home/ada/.gemini/trustedFolders.json": '{"/work": "DO_NOT_TRUST"}'}
MANAGED = {"/etc/claude-code/managed-settings.json": '{"allowManagedHooksOnly": true}'}


def launch(agent, args=(), env=None, files=None):
    around = Surroundings(
        "/work", {"HOME": "/home/ada", **(env or {})}, lambda p: (files or {}).get(p, "")
    )
    return AGENTS[agent].launch(args, around)


@pytest.mark.parametrize(
    ("agent", "given", "cause"),
    [
        ("claude-code", {"args": ["--bare"]}, "--bare keeps Claude Code from"),
        ("claude-code", {"env": {"CLAUDE_CODE_SAFE_MODE": "1"}}, "CLAUDE_CODE_SAFE_MODE keeps"),
        ("claude-code", {"args": ["--settings", '{"env": {"CLAUDE_CODE_SIMPLE": 1}}']}, "SIMPLE"),
        ("claude-code", {"files": MANAGED}, "allowManagedHooksOnly"),
        ("claude-code", {"args": ["--settings=gone.json"]}, "the file gone.json cannot be read"),
        ("codex", {"args": ["exec", "--disable", "hooks"]}, "--disable hooks keeps Codex"),
        ("codex", {"args": ["-c", "features.hooks=false"]}, "-c features.hooks keeps"),
        ("codex", {"args": ["-cfeatures.hooks=false"]}, "-c features.hooks keeps"),
        ("codex", {"args": ["--remote", "unix://"]}, "--remote keeps"),
        ("gemini-cli", {"files": DISTRUSTED}, "your distrust of this folder keeps Gemini CLI"),
        ("opencode", {"args": ["run", "--pure"]}, "--pure keeps opencode"),
        ("opencode", {"env": {"OPENCODE_CONFIG_CONTENT": "["}}, "is not a JSON object"),
    ],
)
def test_an_agent_that_would_start_unwired_does_not_start(agent, given, cause):
    with pytest.raises(AgentwatchError, match=cause):
        launch(agent, **given)


def test_claude_codes_own_settings_are_kept_and_their_key_is_on_no_command_line():
    own = '{"env": {"ANTHROPIC_API_KEY": "dummy"}, /* why */ "hooks": {"Stop": [1],},}'
    made = launch("claude-code", ["--settings", "a", "-p", "--", "--bare"], files={"/work/a": own})
    assert made.args[2:] == ["-p", "--", "--bare"]
    assert json.loads(made.args[1])["hooks"]["Stop"][0] == 1
    assert "dummy" not in made.args[1] and made.env["ANTHROPIC_API_KEY"] == "dummy"


def test_codexs_keys_are_found_and_its_filter_lets_the_link_through():
    config = """
        [model_providers.a]
        env_key = "PASS"
        env_http_headers = { "X-Key" = "HEADER" }
        [shell_environment_policy]
        include_only = ["PATH", 'HOME']
    """
    made = launch("codex", files={"/home/ada/.codex/config.toml": config})
    given = dict(word.split("=", 1) for word in made.args[1::2])
    names = json.loads(given["shell_environment_policy.include_only"])
    assert names[:3] == ["PATH", "HOME", "LD_PRELOAD"]
    notes = {names[3]: json.loads(given[f"shell_environment_policy.set.{names[3]}"])}
    assert WiringNotes.of(notes).keys == ["PASS", "HEADER"]


def test_gemini_keeps_the_machines_settings():
    made = launch("gemini-cli", files={"/etc/gemini-cli/settings.json": '{"tools": {"core": []}}'})
    assert json.loads(made.files["settings.json"])["tools"] == {"core": []}


def test_a_sandbox_with_a_limit_that_we_do_not_know_runs_nothing():
    with pytest.raises(AgentwatchError, match="bwrap --seccomp"):
        bubblewrap.start(["bwrap", "--seccomp", "9", "--", "ls"])
