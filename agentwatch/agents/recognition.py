"""Which coding agent a command starts. Nothing is run to find out."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agentwatch.core.paths import ancestors
from agentwatch.policy.binding.disk import head, shebang

# By agent: its program, its package on npm, and where users set `agentwatch hook` for it.
# `run` imports no more than this module for any other command.
NAMES = {
    "claude-code": ("claude", "@anthropic-ai/claude-code", ".claude/settings*.json"),
    "codex": ("codex", "@openai/codex", ".codex/config.toml"),
    "gemini-cli": ("gemini", "@google/gemini-cli", None),
    "opencode": ("opencode", "opencode-ai", None),
}
# These start a command that is among their arguments.
_WRAPPERS = (
    *("env", "nice", "ionice", "nohup", "timeout", "time", "stdbuf", "setsid", "taskset"),
    *("npx", "pnpx", "bunx", "npm", "pnpm", "yarn", "bun", "node"),
)
_BETWEEN = re.compile(r"-.*|\w+=.*|[\d.,-]+[smhd]?|exec|dlx|x", re.DOTALL)
_SHELLS = ("sh", "bash", "dash", "zsh")
_COMMAND_START = r"(?:^|[;&|(`]|\b(?:exec|then|do|else|env|time|timeout \S+)\s)\s*(?:\w+=\S*\s+)*"
_SDK_FILES = (
    "node_modules/@anthropic-ai/claude-agent-sdk-*/claude",
    "node_modules/.pnpm/@anthropic-ai+claude-agent-sdk-*/node_modules/@anthropic-ai/*/claude",
)
_SDK_IN_PYTHON = "lib/python3*/site-packages/claude_agent_sdk"
_RUNS_JAVASCRIPT = ("node", "npm", "npx", "pnpm", "yarn", "bun", "tsx", "ts-node")
_RUNS_PYTHON = re.compile(r"python[\d.]*|uv|poetry|pdm|pipenv")


class Recognised(NamedTuple):
    name: str
    at: int | None = None  # the word after which its arguments come; None if something starts it
    bundled: Sequence[str] = ()  # the copies of its program that an SDK brings


def recognise(
    command: Sequence[str], cwd: str, env: dict[str, str], chosen: str | None = None
) -> Recognised | None:
    """`chosen` is an agent that the user has named."""
    path = env.get("PATH", os.defpath)
    for at, word in enumerate(command):
        if (name := _named(word)) and chosen in (None, name):
            return Recognised(name, at)
        if os.path.basename(word) not in _WRAPPERS and not (at and _BETWEEN.fullmatch(word)):
            break
    if chosen in (None, "claude-code") and (sdks := list(_sdks(command, cwd, env))):
        return Recognised("claude-code", None, [each for each in sdks if os.path.isfile(each)])
    if chosen:
        return Recognised(chosen)
    text = _shell_text(command, path)
    for name, (program, _, hooks) in NAMES.items():
        pattern = rf"(?m){_COMMAND_START}{program}(?=$|[\s;)])"
        starts = program in text and re.search(pattern, text)
        hooked = text and hooks and _has_hook(hooks, cwd, env.get("HOME", "/"))
        if (starts or hooked) and which(program, path):
            return Recognised(name)
    return None


def which(name: str, path: str) -> str:
    """Empty if there is none. `shutil` is too slow to import at the start of every run."""
    places = [name] if "/" in name else [os.path.join(each, name) for each in path.split(":")]
    return next((each for each in places if os.path.isfile(each) and os.access(each, os.X_OK)), "")


def _named(word: str) -> str | None:
    for name, (program, package, _) in NAMES.items():
        if os.path.basename(word) in (program, program + ".exe"):
            return name
        if package in word and re.fullmatch(
            rf"{package}(@[^/]+)?|.*node_modules/{package}/.*\.[cm]?js", word
        ):
            return name
    return None


def _shell_text(command: Sequence[str], path: str) -> str:
    """What a shell will run: the text of `-c`, or a script."""
    if os.path.basename(command[0]) in _SHELLS:
        words = [word for word in command[1:] if not word.startswith("-")]
        is_text = any(re.fullmatch(r"-\w*c\w*", word) for word in command[1:])
        return "" if not words else words[0] if is_text else head(words[0], 1 << 16)
    script = which(command[0], path)
    is_shells = any(os.path.basename(word) in _SHELLS for word in shebang(script))
    return head(script, 1 << 16) if is_shells else ""


def _has_hook(pattern: str, *folders: str) -> bool:
    files = (file for each in folders for file in glob.glob(f"{glob.escape(each)}/{pattern}"))
    return any("agentwatch hook" in head(file, 1 << 16) for file in files)


def _sdks(command: Sequence[str], cwd: str, env: dict[str, str]) -> Iterator[str]:
    """The program of each Claude Agent SDK that the command could import, present or not."""
    name = os.path.basename(command[0])
    if name in _RUNS_JAVASCRIPT:
        scripts = [os.path.realpath(word) for word in command[1:] if os.path.isfile(word)]
        starts = (cwd + "/.", *scripts)
        for folder in dict.fromkeys(folder for each in starts for folder in ancestors(each)):
            for pattern in _SDK_FILES:
                yield from map(os.path.realpath, glob.glob(f"{glob.escape(folder)}/{pattern}"))
    elif _RUNS_PYTHON.fullmatch(name):
        program = which(command[0], env.get("PATH", os.defpath))
        prefixes = [os.path.dirname(os.path.dirname(os.path.abspath(program)))]
        if name.startswith("python"):
            prefixes.append(env.get("HOME", "") + "/.local")
        else:
            prefixes = [env.get("VIRTUAL_ENV") or cwd + "/.venv"]
        for prefix in prefixes:
            for package in glob.glob(f"{glob.escape(prefix)}/{_SDK_IN_PYTHON}"):
                yield os.path.realpath(package + "/_bundled/claude")
