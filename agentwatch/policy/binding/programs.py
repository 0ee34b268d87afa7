"""Which programs the run's command leads to, found by reading and never by running."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agentwatch.core.layout import ISOLATED
from agentwatch.core.paths import absolute, ancestors
from agentwatch.policy.binding.disk import Disk, head, shebang
from agentwatch.policy.binding.machine import Machine

_PYTHON = re.compile(r"(python|pypy)[0-9.]*[dmt]?")
_SHELLS = {"sh", "bash", "dash", "ash", "zsh", "ksh"}
_WRAPPERS = {"env", "nice", "ionice", "nohup", "setsid", "stdbuf", "taskset", "time", "timeout"}
_RUNNERS = {"uv", "poetry", "pdm", "pipenv", "crewai"}  # start the project's own environment
_KEYWORDS = {"exec", "command", "time", "then", "else", "do", "if", "while", "until", "{", "!"}
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")
_MAX_DEPTH = 8
_MAX_STEPS = 500


class Start(NamedTuple):
    """One start of a Python interpreter."""

    interpreter: str
    script: str | None
    folder: str  # first on sys.path


class Command:
    def __init__(self, machine: Machine, disk: Disk) -> None:
        self.programs: list[str] = []
        self.scripts: list[str] = []  # read by a shell
        self.starts: list[Start] = []
        self.pythonpath = [absolute(p, disk.cwd) for p in machine.pythonpath.split(":") if p]
        self.pyenv: str | None = None
        self.version_files: list[str] = []
        self._machine = machine
        self._disk = disk
        self._steps = 0
        self._follow(machine.command, disk.cwd, 0)

    def _follow(self, words: Sequence[str], cwd: str, depth: int) -> None:
        self._steps += 1
        if not words or depth > _MAX_DEPTH or self._steps > _MAX_STEPS:
            return
        program = absolute(words[0], cwd) if "/" in words[0] else self._disk.which(words[0])
        if program is None or not os.path.isfile(program):
            return
        self.programs.append(program)
        name, rest = os.path.basename(program), list(words[1:])
        project = self._machine.environment.get("VIRTUAL_ENV", cwd + "/.venv") + "/bin/python"
        if name in _RUNNERS and os.path.isfile(project):
            self.starts.append(Start(project, None, cwd))
        if interpreter := shebang(program):
            if behind := self._behind_pyenv(program, cwd):
                self._follow([behind, *rest], cwd, depth + 1)
            else:
                self._follow([*interpreter, program, *rest], cwd, depth + 1)
        elif _PYTHON.fullmatch(name) or _PYTHON.fullmatch(self._real_name(program)):
            start = self._start(program, rest, cwd)
            if not self._is_agentwatch(start, rest):
                self.starts.append(start)
            elif "--" in rest and "mcp" in rest[: rest.index("--")]:
                self._follow(rest[rest.index("--") + 1 :], cwd, depth + 1)
        elif name in _WRAPPERS:
            self._follow(self._unwrapped(rest, cwd), cwd, depth + 1)
        elif name in _SHELLS:
            self._shell(rest, cwd, depth + 1)

    def _is_agentwatch(self, start: Start, words: list[str]) -> bool:
        """If so, its interpreter needs no grant as the agent's: builtin:system lets it run."""
        launcher = set(map(self._disk.resolve, self._machine.launcher))
        if start.script is None:
            own = words[:2] == ["-m", "agentwatch"]
        else:
            own = start.script in launcher or start.script == ISOLATED
        return own and (start.script in launcher or start.interpreter in self._machine.launcher)

    def _real_name(self, program: str) -> str:
        return os.path.basename(self._disk.resolve(program))

    def _start(self, interpreter: str, words: list[str], cwd: str) -> Start:
        options = iter(words)
        for word in options:
            if word == "-" or re.match(r"-[A-VYZa-z]*?[cm]", word):
                break
            if re.fullmatch(r"-[A-Za-z]*[WX]|--check-hash-based-pycs", word):
                next(options, None)
            elif not word.startswith("-"):
                script = self._disk.resolve(os.path.join(cwd, word))
                folder = script if os.path.isdir(script) else os.path.dirname(script)
                return Start(interpreter, script, folder)
        return Start(interpreter, None, cwd)

    def _unwrapped(self, words: list[str], cwd: str) -> list[str]:
        """What follows a wrapper's own options, numbers and assignments."""
        if words and words[0].startswith("-S"):  # `#!/usr/bin/env -S python -u`
            words = words[0][2:].split() + words[1:]
        for index, word in enumerate(words):
            if _ASSIGNMENT.match(word):
                self._assign(word, cwd)
            elif not word.startswith("-") and self._disk.which(word):
                return words[index:]
        return []

    def _assign(self, word: str, cwd: str) -> None:
        name, _, value = word.partition("=")
        if name == "PYTHONPATH":
            self.pythonpath += [absolute(p, cwd) for p in value.split(":") if p and "$" not in p]

    def _shell(self, words: list[str], cwd: str, depth: int) -> None:
        """Follow a shell's commands. Only those that lead to Python count as the run's own."""
        operands = [w for w in words if not w.startswith("-") and w != "pipefail"]
        if not operands:
            return
        text = operands[0]
        if not any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in words[: words.index(text)]):
            self.scripts.append(absolute(text, cwd))
            text = head(self.scripts[-1], 1 << 14)
        for simple in _simple_commands(text[: 1 << 14]):
            while simple and (simple[0] in _KEYWORDS or _ASSIGNMENT.match(simple[0])):
                self._assign(simple.pop(0), cwd)
            if len(simple) == 2 and simple[0] == "cd":
                cwd = absolute(simple[1], cwd)
                continue
            programs, scripts, starts = len(self.programs), len(self.scripts), len(self.starts)
            self._follow(simple, cwd, depth)
            if len(self.starts) == starts:
                del self.programs[programs:], self.scripts[scripts:]

    def _behind_pyenv(self, shim: str, cwd: str) -> str | None:
        root, name = os.path.dirname(os.path.dirname(shim)), os.path.basename(shim)
        if not shim.endswith("/shims/" + name) or "PYENV_ROOT" not in head(shim):
            return None
        self.pyenv = root
        folders = [cwd, *ancestors(cwd)]
        files = [absolute(".python-version", folder) for folder in folders] + [root + "/version"]
        self.version_files += [file for file in files if os.path.isfile(file)][:1]
        chosen = self._machine.environment.get("PYENV_VERSION", "").replace(":", " ")
        for version in (chosen or "".join(map(head, self.version_files[-1:]))).split():
            for folder in _pyenv_versions(root, version):
                if os.path.isfile(found := f"{root}/versions/{folder}/bin/{name}"):
                    return found
        others = (f"{folder}/{name}" for folder in self._disk.search if folder != root + "/shims")
        return next(filter(os.path.isfile, others), None)


def _pyenv_versions(root: str, version: str) -> list[str]:
    """That version, then the newest that starts with it."""
    try:
        names = os.listdir(root + "/versions")
    except OSError:
        return []
    patches = [name for name in names if re.fullmatch(re.escape(version) + r"(\.[0-9]+)+", name)]
    patches.sort(key=lambda name: list(map(int, re.findall("[0-9]+", name))), reverse=True)
    return patches if ".." in version else [version, *patches]


def _simple_commands(text: str) -> Iterator[list[str]]:
    text = re.sub(r"(?m)^[ \t]*#.*", "", text.replace("\\\n", " "))
    lexer = shlex.shlex(text, posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.commenters, lexer.whitespace_split = " \t\r", "", True
    words: list[str] = []
    redirected = False
    try:
        for word in lexer:
            if word and not word.strip("();|&\n"):
                yield words
                words, redirected = [], False
            elif word and not word.strip("<>&|"):
                redirected = True
            elif not redirected:
                words.append(word)
    except ValueError:  # an open quote: the shell will say so itself
        pass
    yield words
