"""The user's folders, in their usual places and where variables have moved them."""

import contextlib
import os
import pwd
import re
from collections.abc import Iterator
from functools import cached_property

from agentwatch.core.paths import absolute, beneath
from agentwatch.policy.binding.disk import Disk, accounts, head
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.binding.temporary_folders import temporary_folders

MAX_SETTINGS = 1 << 16  # bytes that are read of a tool's settings

# By name: the variable that moves a folder, and its usual place.
FOLDERS = {
    "cache": ("XDG_CACHE_HOME", "~/.cache"),
    "config": ("XDG_CONFIG_HOME", "~/.config"),
    "data": ("XDG_DATA_HOME", "~/.local/share"),
    "state": ("XDG_STATE_HOME", "~/.local/state"),
    "cargo": ("CARGO_HOME", "~/.cargo"),
    "gradle": ("GRADLE_USER_HOME", "~/.gradle"),
    "maven": ("MAVEN_USER_HOME", "~/.m2"),
    "claude": ("CLAUDE_CONFIG_DIR", "~/.claude"),
    "codex": ("CODEX_HOME", "~/.codex"),
    "go": ("GOPATH", "~/go"),
}
_LISTS = ("GOPATH", "KUBECONFIG")  # of paths, with colons between them


class UserHome:
    def __init__(self, machine: Machine, disk: Disk) -> None:
        self.machine, self.disk = machine, disk
        self.real = disk.resolve(machine.home)
        self.temporary = temporary_folders(machine, disk)
        self._starts: dict[str, list[str]] = {}

    @cached_property
    def account(self) -> pwd.struct_passwd | None:
        if self.machine.is_attached:
            return next((each for each in accounts() if each.pw_uid == self.machine.uid), None)
        with contextlib.suppress(KeyError):
            return pwd.getpwuid(self.machine.uid)
        return None

    def path(self, text: str, start: str | None = None) -> str:
        """As a tool's settings spell it. A relative one starts at `start` or the working folder."""
        text = re.sub(
            r"^(~|\$HOME|\$\{(HOME|user\.home)\})(?=/|$)", lambda _: self.machine.home, text
        )
        return absolute(text, start or self.disk.cwd)

    def named(self, *variables: str) -> list[str]:
        """The paths in those of the variables that are set."""
        given = self.machine.environment
        return [
            self.path(value)
            for name in variables
            if name in given
            for value in (given[name].split(":") if name in _LISTS else [given[name]])
            if value
        ]

    def places(self, *texts: str) -> list[str]:
        """Each text is `~/path`, `$VARIABLE/path`, or a name in FOLDERS and a path beneath it."""
        return list(dict.fromkeys(place for text in texts for place in self._places(text)))

    def setting(self, pattern: str, *files: str) -> list[str]:
        """The paths that the pattern's group finds in the files."""
        return [
            self.path(found.strip().strip("\"'"))
            for file in self.places(*files)
            for found in re.findall(pattern, head(file, MAX_SETTINGS), re.MULTILINE)
            if "\0" not in found
        ]

    def is_wide(self, path: str) -> bool:
        """Whether it holds the home folder or a temporary folder, as no one tool's place does."""
        real = self.disk.resolve(path)
        return any(beneath(folder, real) for folder in (self.real, *self.temporary))

    def owns(self, path: str) -> bool:
        """Whether it is missing, or a folder of the user's that is no symlink."""
        if not os.path.lexists(path):
            return True
        with contextlib.suppress(OSError):
            owner = os.lstat(path).st_uid
            return owner == self.machine.uid and os.path.isdir(path) and not os.path.islink(path)
        return False

    def _places(self, text: str) -> Iterator[str]:
        first, _, rest = text.partition("/")
        if first not in self._starts:
            self._starts[first] = self._starts_of(first)
        return (absolute(rest, start) for start in self._starts[first])

    def _starts_of(self, first: str) -> list[str]:
        if first in FOLDERS:
            variable, usual = FOLDERS[first]
            starts = [self.path(usual), *self.named(variable)]
            if first == "maven" and self.account:  # Java goes by the account, not by HOME
                starts.append(self.account.pw_dir + "/.m2")
            return starts
        return self.named(first[1:]) if first.startswith("$") else [self.path(first or "/")]
