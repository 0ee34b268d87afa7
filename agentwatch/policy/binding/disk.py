"""Questions that binding asks of the file system. Nothing here runs a program or blocks."""

import os
import pwd
import stat
from itertools import islice
from typing import TYPE_CHECKING

from agentwatch.core.layout import RUN_ROOT
from agentwatch.core.paths import absolute, beneath

if TYPE_CHECKING:
    from agentwatch.policy.binding.machine import Machine

_MAX_LINKS = 40
_MERGED = ("/bin", "/sbin", "/lib", "/lib64", "/usr/sbin")
# These mean something else inside a run, so this process's view of them says nothing.
_OPAQUE = ("/proc/self", "/proc/thread-self", RUN_ROOT)


def head(path: str, size: int = 4096) -> str:
    """The start of a regular file, or nothing."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return ""
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            return os.fsdecode(os.read(descriptor, size))
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return ""


def entries(folder: str, most: int | None = None) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            return sorted(islice(listing, most), key=lambda entry: entry.name)
    except OSError:
        return []


def shebang(path: str) -> list[str]:
    """A script's interpreter and its one optional argument, as the kernel splits them."""
    line = head(path, 256).partition("\n")[0]
    return line[2:].strip().split(None, 1) if line.startswith("#!") and "\0" not in line else []


def accounts() -> list[pwd.struct_passwd]:
    """From /etc/passwd alone. In a container's root, the C library would load that one's code."""
    rows = (line.split(":") for line in head("/etc/passwd", 1 << 20).splitlines())
    return [
        pwd.struct_passwd((*row[:2], int(row[2]), int(row[3]), *row[4:]))
        for row in rows
        if len(row) == 7 and row[2].isdecimal() and row[3].isdecimal()
    ]


class Disk:
    """One binding's view: each link is read once."""

    def __init__(self, machine: "Machine") -> None:
        self._links: dict[str, str | None] = {}
        self._routes: dict[str, list[str]] = {}
        self.cwd = self.resolve(machine.cwd)
        self.search = list(dict.fromkeys(p for p in machine.path.split(":") if p[:1] == "/"))
        self._aliases = [
            (real, alias)
            for alias in (*_MERGED, *self.search, machine.home, machine.logical_cwd or self.cwd)
            if (real := self.resolve(alias)) != alias and real != "/"
        ]

    def resolve(self, path: str) -> str:
        return self.route(path)[-1]

    def route(self, path: str) -> list[str]:
        """The path after each symlink on the way is followed. The last has none left."""
        if path not in self._routes:
            self._routes[path] = self._walk(path)
        return self._routes[path].copy()

    def _walk(self, path: str) -> list[str]:
        names = []
        done, todo = "", path.split("/")[::-1]
        for _ in range(_MAX_LINKS):
            target = None
            while todo and target is None:
                name = todo.pop()
                if name == "..":
                    done = done.rpartition("/")[0]
                elif name not in ("", "."):
                    target = self._link(f"{done}/{name}")
                    done = f"{done}/{name}"
            if ".." not in todo:
                names.append(absolute("/".join([done, *todo[::-1]]), "/"))
            if target is None:
                break
            done = "" if target.startswith("/") else done.rpartition("/")[0]
            todo += target.split("/")[::-1]
        return names or [absolute(path, "/")]

    def aliases(self, names: list[str]) -> list[str]:
        """The same names through `/bin`, PATH, the home folder and $PWD where those are links."""
        return [
            alias.rstrip("/") + name[len(real) :]
            for name in names
            for real, alias in self._aliases
            if beneath(name, real)
        ]

    def which(self, name: str) -> str | None:
        """The program that a shell would run, unresolved."""
        if "/" in name:
            return absolute(name, self.cwd)
        for folder in self.search:
            path = absolute(name, folder)
            if os.path.isfile(path) and os.access(path, os.X_OK):
                return path
        return None

    def _link(self, path: str) -> str | None:
        if path not in self._links:
            try:
                self._links[path] = None if path.startswith(_OPAQUE) else os.readlink(path)
            except (OSError, ValueError):
                self._links[path] = None
        return self._links[path]
