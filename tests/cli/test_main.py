import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

BIN = Path(sys.executable).parent
ENVIRONMENT = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"}


def output(*command: str, **variables: str) -> str:
    return subprocess.check_output(command, env=ENVIRONMENT | variables, text=True)


def test_version() -> None:
    expected = f"agentwatch, version {metadata.version('agentwatch')}\n"
    assert output("agentwatch", "--version") == expected


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ev", ["events"]),
        ("policy exp", ["explain"]),
        ("run --require", ["--require-daemon", "--require-prevention"]),
        ("daemon --engine tr", ["tracepoint"]),
    ],
)
def test_bash_completes(typed: str, offered: list[str]) -> None:
    script = f"""
        eval "$(_AGENTWATCH_COMPLETE=bash_source agentwatch)"
        COMP_WORDS=(agentwatch {typed}) COMP_CWORD={len(typed.split())}
        _agentwatch_completion agentwatch
        echo "${{COMPREPLY[@]}}"
    """
    assert sorted(output("bash", "-c", script).split()) == offered


def test_zsh_accepts_its_completion_script() -> None:
    script = """
        autoload -U compinit && compinit -D -u
        eval "$(_AGENTWATCH_COMPLETE=zsh_source agentwatch)"
        echo $_comps[agentwatch]
    """
    assert output("zsh", "-f", "-c", script) == "_agentwatch_completion\n"
