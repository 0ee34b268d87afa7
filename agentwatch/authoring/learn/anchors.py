"""Recorded paths and hosts as a policy names them. Nothing in them may act as policy syntax.

A *name* is a path that starts at an anchor: `.`, `~`, `${tmp}` or the root. So runs in different
folders give the same names.
"""

import os
import re
from collections.abc import Iterator

from agentwatch.authoring.history import History
from agentwatch.core.layout import RUN_TMP
from agentwatch.core.paths import absolute, beneath
from agentwatch.policy.binding.disk import shebang
from agentwatch.policy.matching import patterns, targets
from agentwatch.records.event import Event

TMP = "${tmp}"
ANY = "\0"  # a wildcard in a name. No path holds this character.

# Many unrelated programs keep their files in these, as in each folder just under the root.
_SHARED = re.compile(
    r"/[^/]*|/(home|var|usr|run|mnt|media|usr/local|run/user)/[^/]+"
    r"|/dev/shm|/proc/(thread-)?self|~|~/\.(config|cache|local)|~/\.local/(share|state|bin)"
)
_PER_PROCESS = (
    (re.compile(r"^/proc/(self|[0-9]+)/task/[0-9]+(?=/|$)"), "/proc/thread-self"),
    (re.compile(r"^/proc/[0-9]+(?=/|$)"), "/proc/self"),
    (re.compile(r"^/dev/pts/[0-9]+$"), "/dev/pts"),
)
_NO_PROJECT = ("/tmp", "/var/tmp", "/etc", "/var", "/usr", "/home")
_COMMAND = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]*")
_KEYWORDS = ("any", "public", "loopback", "self", "unix")


def parent(name: str) -> str | None:
    folder, slash, _ = name.rpartition("/")
    return (folder or "/") if slash and name != "/" else None


def above(name: str) -> Iterator[str]:
    while folder := parent(name):
        yield folder
        name = folder


def is_shared(name: str) -> bool:
    return bool(_SHARED.fullmatch(name))


def spell(name: str) -> str:
    anchor, slash, rest = name.partition("/")
    return anchor + "*".join(map(patterns.spell, (slash + rest).split(ANY)))


def spell_socket(name: str) -> str:
    return patterns.spell(name) if name.startswith("@") else spell(name)


def fits(path: str) -> bool:
    """Whether a rule can hold it, with room for an exception beneath."""
    return "\0" not in path and len(patterns.encode(patterns.spell(path))) < patterns.MAX_LENGTH - 8


def host(text: str) -> str:
    """A host name or an address, as a target spells it. Raises ValueError."""
    try:
        address = targets.address(text, connecting=False)
    except ValueError:
        name = targets.host_name(text)
        return name + "." if name in _KEYWORDS else name
    return str(address.ipv4_mapped or f"[{address}]")


class Namer:
    """For one run."""

    def __init__(self, history: History) -> None:
        self._history = history
        cwd, home = history.disk.cwd, history.disk.resolve(history.machine.home)
        self._anchors = [(RUN_TMP, TMP)]
        if home != "/":
            self._anchors.append((home, "~"))
        if not beneath(home, cwd) and cwd not in _NO_PROJECT:
            self._anchors.insert(1, (cwd, "."))
        self.wide = {self.name(folder) for path in (cwd, home) for folder in above(path)}

    def name(self, path: str) -> str:
        for folder, anchor in self._anchors:
            if beneath(path, folder):
                return anchor + path[len(folder) :]
        for shape, general in _PER_PROCESS if path.startswith(("/proc/", "/dev/")) else ():
            path = shape.sub(general, path)
        return path

    def path(self, name: str) -> str | None:
        """The reverse of `name`. None if this run has no such anchor."""
        anchor, slash, rest = name.partition("/")
        folders = {each: folder for folder, each in self._anchors} | {"": ""}
        return folders[anchor] + slash + rest or "/" if anchor in folders else None

    def program(self, event: Event) -> str:
        """The rule's text."""
        return spell(self.program_name(event))

    def program_name(self, event: Event) -> str:
        """A bare word where PATH leads to it."""
        path, disk = event.paths[0], self._history.disk
        typed = event.argv[0] if event.argv else path
        if event.temporary or beneath(path, RUN_TMP):
            return TMP  # what is there has another name each time
        for word in (os.path.basename(typed), os.path.basename(path)):
            found = disk.which(word) if _COMMAND.fullmatch(word) else None
            if found and disk.resolve(found) == path:
                return word
        # A script is judged by the name that it was started under.
        if "/" in typed and fits(typed) and shebang(path) and self._history.resolve(typed) == path:
            typed = absolute(typed, disk.cwd)
            return self.name(typed) if beneath(path, disk.cwd) else typed
        return self.name(path)

    def host(self, event: Event) -> str:
        """By name where one is known. Raises ValueError."""
        address = event.address
        if address is None or event.op == "listen":
            return host(address or event.host or "")
        place = targets.address(address, connecting=True)
        if any(place in network for network in targets.LOOPBACK):
            return host(event.host or str(place))
        return host(event.host or next(iter(self._history.network.names_of(address)), address))
