import shlex

import pytest

from agentwatch.agents.known import AGENTS
from agentwatch.agents.recognition import NAMES, Recognised, recognise
from agentwatch.policy.language import load


@pytest.fixture
def found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("claude", "codex"):
        write(tmp_path / "bin" / name, "")
    env = {"PATH": f"{tmp_path}/bin", "HOME": f"{tmp_path}/home"}
    return lambda text, chosen=None: recognise(shlex.split(text), str(tmp_path), env, chosen)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def test_each_agent_has_a_name_a_program_and_a_policy():
    assert {name: each[0] for name, each in NAMES.items()} == {
        name: agent.program for name, agent in AGENTS.items()
    }
    assert set(NAMES) <= set(load.builtins())


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("claude -p codex", Recognised("claude-code", 0)),
        ("/opt/bin/opencode run", Recognised("opencode", 0)),
        ("env A=b timeout -k 5 10m codex exec", Recognised("codex", 6)),
        ("npx -y @google/gemini-cli@latest", Recognised("gemini-cli", 2)),
        ("node lib/node_modules/@openai/codex/bin/codex.js", Recognised("codex", 1)),
        ("bash -lc 'cd app && A=b claude -p hi'", Recognised("claude-code")),
        ("grep claude notes", None),
        ("env A=b cat claude", None),
        ("sh -c 'echo claude; ls .codex'", None),
        ("sh -c gemini", None),  # which is not installed
        ("python crew.py claude", None),
    ],
)
def test_a_command(found, command, expected):
    assert found(command) == expected


def test_a_script_that_starts_one_or_a_project_that_has_the_hook(found, tmp_path):
    write(tmp_path / "start", '#!/usr/bin/env bash\nset -e\nexec codex "$@"\n')
    write(tmp_path / "indirect", "#!/bin/sh\n$AGENT\n")
    assert found("./start") == found("sh start") == found("make", "codex") == Recognised("codex")
    assert found("./indirect") is None
    write(tmp_path / ".claude/settings.json", '{"command": "agentwatch hook || exit 2"}')
    assert found("./indirect") == Recognised("claude-code")


def test_the_sdk_of_either_language(found, tmp_path):
    assert found("node app.js") is found("uv run app.py") is None
    of_node = tmp_path / "node_modules/@anthropic-ai/claude-agent-sdk-linux-x64/claude"
    of_python = tmp_path / ".venv/lib/python3.12/site-packages/claude_agent_sdk/_bundled/claude"
    for program in (of_node, of_python, tmp_path / ".venv/bin/python"):
        write(program, "")
    assert found("npm start").bundled == found("node app.js").bundled == [str(of_node)]
    assert found("uv run app.py").bundled == found(".venv/bin/python a").bundled == [str(of_python)]
