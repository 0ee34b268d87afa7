"""A path as a rule spells it, to the bound patterns that match it under each of its names."""

import os
import re
from dataclasses import dataclass, field

from agentwatch.core.layout import RUN_ROOT
from agentwatch.core.paths import absolute, beneath
from agentwatch.policy.binding import variables
from agentwatch.policy.binding.disk import Disk, accounts, entries
from agentwatch.policy.binding.found import Found
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.matching import patterns
from agentwatch.policy.matching.index import Matcher
from agentwatch.policy.mistakes import PolicyError, quote, suggest

_VARIABLE = re.compile(r"\$\{?(\w+)\}?(?:/(.*))?", re.DOTALL)
_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_PER_PROCESS = (("/proc/self", "/proc/*"), ("/proc/thread-self", "/proc/*/task/*"))
_PLAIN = Found("")


@dataclass
class Place:
    patterns: list[str] = field(default_factory=list)
    root: str = ""  # resolved
    args: tuple[tuple[str, ...], ...] | None = None
    listing: bool = False
    found: Found = _PLAIN

    def exists(self) -> bool:
        return beneath(self.root, RUN_ROOT) or os.path.exists(self.root)


class Places:
    def __init__(self, machine: Machine, warnings: list[str]) -> None:
        self.disk = Disk(machine)
        self._machine = machine
        self._variables = variables.Variables(machine, self.disk)
        self._warnings = warnings

    def of(self, text: str, where: str, *, narrowing: bool, program: bool = False) -> list[Place]:
        """A `narrowing` path takes rights away, so it may follow any symlink anywhere."""
        if text.startswith("$"):
            return [self._place(f, program or narrowing) for f in self._variable(text, where)]
        if text == "**" or text.startswith("**/"):
            return [Place(["/" + patterns.tidy(text)], "/")]
        if program and "/" not in text and text not in (".", "..", "~"):
            texts = self._on_path(text, where, narrowing)
        else:
            texts = [self._from_home(text, where)]
        places = []
        for spelt in texts:
            head, rest = patterns.split(spelt)
            names, rest = patterns.tidy(rest.rstrip("/")), patterns.tidy(rest)
            start = head if head.startswith("/") else absolute(head, self.disk.cwd)
            for found in [Found(start, rest), *(self._links(start, names) if program else ())]:
                if narrowing or head.startswith("/") or self._stays(head, found.path, where, text):
                    places.append(self._place(found, program or narrowing))
        return places

    def program_folders(self) -> tuple[str, ...]:
        """PATH and the system's own, but no entry so wide that it holds the agent's data."""
        folders = dict.fromkeys(map(self.disk.resolve, (*_SYSTEM_PATH, *self.disk.search)))
        data = self.disk.cwd, self.disk.resolve(self._machine.home)
        return tuple(each for each in folders if not any(beneath(path, each) for path in data))

    def _place(self, found: Found, every_name: bool) -> Place:
        names = self.disk.route(absolute(".", found.path) if ".." not in found.path else found.path)
        root = names[-1]
        # Scripts and refused opens are judged as typed. For the rest the resolved name will do.
        names = names + self.disk.aliases(names) if every_name else [names[0], root]
        bound = [patterns.join(name, found.rest) for name in dict.fromkeys(names)]
        for own, anyone in _PER_PROCESS:
            bound = [anyone + p[len(own) :] if beneath(p, own) else p for p in bound]
            root = "/proc" if beneath(root, own) else root
        return Place(bound, root, found.args, found.listing, found)

    def _variable(self, text: str, where: str) -> list[Found]:
        spelt = _VARIABLE.fullmatch(text)
        name, beneath = spelt.groups() if spelt else (text, None)
        if name not in variables.NAMES or not text.startswith("${"):
            remedy = {"HOME": "write `~`", "PWD": "write `.`", "TMPDIR": "write `${tmp}`"}.get(name)
            raise PolicyError(
                f"{where}: {quote(text)}: environment variables are not expanded, and no path has"
                f" that name; {remedy or suggest(name, variables.NAMES)}"
            )
        found = self._variables.value(name)
        if beneath:
            head, rest = patterns.split(beneath)
            return [Found(absolute(head, each.path), patterns.tidy(rest)) for each in found]
        return found

    def of_variable(self, name: str) -> list[Found]:
        return self._variables.value(name)

    def _from_home(self, text: str, where: str) -> str:
        if not text.startswith("~"):
            return text
        first, slash, rest = text.partition("/")
        if first == "~":
            home = self._machine.home
        elif self._machine.is_attached:
            home = next((each.pw_dir for each in accounts() if each.pw_name == first[1:]), first)
        else:
            home = os.path.expanduser(first)
        if not home.startswith("/"):
            raise PolicyError(f"{where}: {quote(first)} is nobody's home; write `./{first}`")
        return patterns.escape(home) + slash + rest

    def _on_path(self, name: str, where: str, narrowing: bool) -> list[str]:
        literal, wild = patterns.split(name)
        if narrowing or wild:
            folders = dict.fromkeys([*self.disk.search, *(_SYSTEM_PATH if narrowing else ())])
            return [patterns.join(folder, name) for folder in folders]
        if found := self.disk.which(literal):
            return [patterns.escape(found)]
        hint = "; give arguments under `args`" if " " in name else ""
        self._warnings.append(f"{where}: {quote(name)} is not on PATH, so it grants nothing{hint}")
        return []

    def _links(self, folder: str, rest: str) -> list[Found]:
        """The symlinks that a pattern matches. The kernel judges the programs behind them."""
        if "/" in rest or "**" in rest:
            return []
        links = [entry for entry in entries(folder) if entry.is_symlink() and entry.is_file()]
        matcher = Matcher([patterns.path_word(rest)])
        return [Found(entry.path, "") for entry in links if matcher.matches(entry.name)]

    def _stays(self, head: str, path: str, where: str, text: str) -> bool:
        """An agent can plant a symlink in its working folder, so none may widen a grant."""
        climb = [name for name in os.path.normpath(head or ".").split("/") if name == ".."]
        real = self.disk.resolve(path)
        if beneath(real, absolute("/".join(climb), self.disk.cwd)):
            return True
        self._warnings.append(
            f"{where}: {quote(text)} leaves the working folder through a symlink, to {real}, and"
            " grants nothing there; write the absolute path if that is meant"
        )
        return False
