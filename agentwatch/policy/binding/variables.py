"""The `${name}` paths by which built-in policies speak of this machine and this command."""

import glob
import os
from collections.abc import Callable, Iterator
from functools import cached_property

from agentwatch.core.layout import ISOLATED, PACKAGE, RUN_AGENTS, RUN_PYTHON, RUN_SOCKET, RUN_TMP
from agentwatch.core.paths import beneath
from agentwatch.policy.binding.disk import Disk, shebang
from agentwatch.policy.binding.found import Found, listing
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.binding.programs import Command
from agentwatch.policy.binding.pythons import Installation, modules
from agentwatch.policy.binding.temporary_folders import temporary_folders
from agentwatch.policy.binding.tools import (
    browsers,
    caches,
    coding_agents,
    credentials,
    git_start,
    scratch,
    terminal_tools,
    toolchains,
)
from agentwatch.policy.binding.tools.git import GitLayout
from agentwatch.policy.binding.tools.home import UserHome
from agentwatch.policy.matching import patterns

_IN_RUN = ("call", "mcp", "hook")
_PYENV_HELPERS = (
    "readlink",
    "basename",
    "dirname",
    "grep",
    "sed",
    "cut",
    "tr",
    "awk",
    "sort",
    "head",
)
_TRUST = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")

_OF_TOOLS: dict[str, Callable[[UserHome], Iterator[Found]]] = {
    "agent_clouds": coding_agents.clouds,
    "agent_folders": coding_agents.added_folders,
    "agent_programs": coding_agents.programs,
    "agent_settings_with_keys": coding_agents.settings_with_keys,
    "browser_files": browsers.installed,
    "browser_helpers": browsers.helpers,
    "browser_private": browsers.private,
    "browser_state": browsers.state,
    "claude_private": coding_agents.claude_private,
    "claude_tmp": coding_agents.claude_temporary,
    "closed_consoles": terminal_tools.closed_consoles,
    "codex_private": coding_agents.codex_private,
    "credentials_behind_env": credentials.behind_env_links,
    "credentials_elsewhere": credentials.elsewhere,
    "credentials_read_unasked": credentials.read_unasked,
    "gemini": coding_agents.gemini,
    "git_settings": git_start.settings,
    "histories": terminal_tools.histories,
    "launcher_caches": caches.of_launchers,
    "logins": credentials.logins,
    "machine_settings": toolchains.of_machine,
    "opencode_tmp": coding_agents.opencode_temporary,
    "private_tmp": scratch.private,
    "reused_tmp": scratch.reused,
    "tool_caches": caches.of_tools,
    "tool_settings": toolchains.settings,
    "toolchains": toolchains.installed,
    "user_cache": caches.of_user,
    "uv_locks": caches.of_uv_tools,
}
_USER_FOLDERS = ("cargo", "claude", "codex", "config", "data", "gradle", "maven", "state")

NAMES = (
    *_OF_TOOLS,
    *_USER_FOLDERS,
    "agentwatch",
    "agentwatch_code",
    "cache",
    "certificates",
    "command",
    "command_files",
    "crewai_data",
    "crewai_locks",
    "git",
    "git_files",
    "git_hooks",
    "git_keys",
    "git_settings",
    "libraries",
    "playwright",
    "python",
    "python_code",
    "stdin",
    "stdout",
    "tmp",
)


class Variables:
    def __init__(self, machine: Machine, disk: Disk) -> None:
        self._machine = machine
        self._disk = disk
        self._installations: dict[str, Installation] = {}
        self._values: dict[str, list[Found]] = {}

    def value(self, name: str) -> list[Found]:
        if name not in self._values:
            self._values[name] = list(dict.fromkeys(self._find(name)))
        return self._values[name]

    def _find(self, name: str) -> Iterator[Found]:
        if name in _OF_TOOLS:
            yield from _OF_TOOLS[name](self._home)
        elif name in _USER_FOLDERS:
            yield from map(Found, self._home.places(name))
        else:
            yield from getattr(self, "_" + name)()

    @cached_property
    def _home(self) -> UserHome:
        return UserHome(self._machine, self._disk)

    @cached_property
    def _repository(self) -> GitLayout:
        return GitLayout(self._home)

    def _git(self) -> Iterator[Found]:
        return self._repository.writable()

    def _git_files(self) -> Iterator[Found]:
        return self._repository.readable()

    def _git_hooks(self) -> Iterator[Found]:
        return self._repository.hooks()

    def _git_keys(self) -> Iterator[Found]:
        return self._repository.keys()

    def _git_settings(self) -> Iterator[Found]:
        return self._repository.settings()

    @cached_property
    def _run(self) -> Command:
        return Command(self._machine, self._disk)

    def _installation(self, interpreter: str) -> Installation:
        if interpreter not in self._installations:
            self._installations[interpreter] = Installation(interpreter, self._machine, self._disk)
        return self._installations[interpreter]

    def _agentwatch(self) -> Iterator[Found]:
        """Only its subcommands for use inside a run: the interpreter is no way to other code."""
        options: tuple[tuple[str, ...], ...] = ((), ("--state-dir", "*"), ("--state-dir=*",))
        own = tuple((*option, word, "**") for option in options for word in _IN_RUN)
        scripts = [path for path in self._machine.launcher if shebang(path)]
        yield Found(RUN_AGENTS)
        yield from (Found(script, "", own) for script in scripts)
        starts: list[tuple[str, ...]] = [("-m", "agentwatch")]
        starts += [(flags, patterns.escape(ISOLATED)) for flags in ("-I", "-IB")]
        starts += [(patterns.escape(name),) for name in self._spellings(scripts)]
        for program in self._machine.launcher:
            if program not in scripts:
                yield Found(program, "", tuple((*start, *rest) for start in starts for rest in own))

    def _spellings(self, scripts: list[str]) -> list[str]:
        """The interpreter gets a script's path as it was typed."""
        names = [*scripts, *filter(None, [self._disk.which("agentwatch")])]
        real = {self._disk.resolve(script) for script in scripts}
        names = [name for name in names if self._disk.resolve(name) in real]
        near = [os.path.relpath(n, self._disk.cwd) for n in names if beneath(n, self._disk.cwd)]
        return list(dict.fromkeys(names + near + ["./" + name for name in near]))

    def _agentwatch_code(self) -> Iterator[Found]:
        yield from map(Found, (RUN_PYTHON, PACKAGE))
        own = ("/agentwatch", "-packages")  # as opposed to a whole prefix, such as /usr
        yield from (Found(path) for path in self._machine.installation if path.endswith(own))
        for program in self._machine.launcher:
            if shebang(program):
                yield listing(os.path.dirname(self._disk.resolve(program)))
            else:
                installation = self._installation(program)
                yield from map(Found, installation.trees)
                yield from map(listing, installation.linked() + self._run.pythonpath)
        yield Found(RUN_SOCKET, "")

    def _cache(self) -> Iterator[Found]:
        yield Found(self._machine.environment.get("XDG_CACHE_HOME", self._machine.home + "/.cache"))

    def _certificates(self) -> Iterator[Found]:
        return self._listed(*_TRUST, "NODE_EXTRA_CA_CERTS", "PIP_CERT")

    def _libraries(self) -> Iterator[Found]:
        return (found._replace(rest="**/*.so*") for found in self._listed("LD_LIBRARY_PATH"))

    def _listed(self, *names: str) -> Iterator[Found]:
        for name in names:
            paths = self._machine.environment.get(name, "").split(":")
            yield from (Found(path) for path in paths if path.startswith("/"))

    def _command(self) -> Iterator[Found]:
        yield from (Found(program, "") for program in self._run.programs)
        if root := self._run.pyenv:
            # pyenv is shell scripts all the way down. Bash may run those, and no others.
            code = self._pyenv_code(root)
            scripts = [patterns.escape(folder) + "/*" for folder in code]
            yield from map(Found, code)
            yield Found("/usr/bin/env", "", tuple(("bash", script, "**") for script in scripts))
            if bash := self._disk.which("bash"):
                yield Found(bash, "", tuple((script, "**") for script in scripts))
            helpers = filter(None, map(self._disk.which, _PYENV_HELPERS))
            yield from (Found(helper, "") for helper in helpers)

    def _pyenv_code(self, root: str) -> list[str]:
        folders = [f"{root}/{part}" for part in ("shims", "bin", "libexec", "plugins")]
        return [folder for folder in folders if os.path.isdir(folder)]

    def _command_files(self) -> Iterator[Found]:
        yield from (Found(path, "") for path in self._run.scripts + self._run.version_files)
        if root := self._run.pyenv:
            yield from (Found(root + "/pyenv.d"), listing(root + "/versions"))

    def _crewai_data(self) -> Iterator[Found]:
        """Nothing for a command that cannot import CrewAI, so that no folder is made for it."""
        pythons = [self._installation(start.interpreter) for start in self._run.starts]
        if self._machine.command and not any(python.has("crewai") for python in pythons):
            return
        home, environment = self._machine.home, self._machine.environment
        data = environment.get("XDG_DATA_HOME", home + "/.local/share")
        project = environment.get("CREWAI_STORAGE_DIR") or os.path.basename(self._disk.cwd)
        yield Found(os.path.join(data, project or "crewai"))
        yield from map(Found, (data + "/crewai", home + "/.local/share/crewai"))
        yield Found(home + "/.config/crewai")

    def _crewai_locks(self) -> Iterator[Found]:
        """Those that earlier runs left. With no warden, a wildcard would open the whole folder."""
        for folder in (
            temporary_folders(self._machine, self._disk) if self.value("crewai_data") else ()
        ):
            for path in glob.glob(glob.escape(folder) + "/crewai:*.lock"):
                if os.path.isfile(path) and not os.path.islink(path):
                    yield Found(path, "")

    def _playwright(self) -> Iterator[Found]:
        """Its Python package brings a Node.js of its own."""
        for start in self._run.starts:
            for site in self._installation(start.interpreter).sites:
                if os.path.isfile(node := site + "/playwright/driver/node"):
                    yield Found(node, "")

    def _python(self) -> Iterator[Found]:
        return (Found(start.interpreter, "") for start in self._run.starts)

    def _python_code(self) -> Iterator[Found]:
        for start in dict.fromkeys(self._run.starts):
            installation = self._installation(start.interpreter)
            yield from map(Found, installation.trees + installation.mapped())
            if start.script and os.path.isfile(start.script):
                yield Found(start.script, "")
            yield from modules(start.folder, data=False)
            trees = list(map(self._disk.resolve, installation.trees))
            for entry in map(self._disk.resolve, installation.linked() + self._run.pythonpath):
                if os.path.isfile(entry):
                    yield Found(entry, "")
                elif not any(beneath(entry, tree) for tree in trees):
                    yield from modules(entry, data=True)

    def _stdin(self) -> Iterator[Found]:
        return (Found(path, "") for path in self._machine.stdin)

    def _stdout(self) -> Iterator[Found]:
        return (Found(path, "") for path in self._machine.stdio)

    def _tmp(self) -> Iterator[Found]:
        if self._machine.is_attached:  # only a warden can tell what a run has made there
            yield from map(Found, temporary_folders(self._machine, self._disk))
        else:
            yield Found(RUN_TMP)
