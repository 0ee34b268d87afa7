"""The forbidden files that exist at the start: to be masked, and to be known by their inodes."""

import fcntl
import os
import stat
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from agentwatch.core.paths import beneath
from agentwatch.policy import lifting, verbs
from agentwatch.policy.bound import GUARD, ArgumentRule, Bound, FileRule
from agentwatch.policy.forbidding import forbidding_scopes, forbids_of
from agentwatch.policy.matching import patterns
from agentwatch.policy.matching.index import PathIndex
from agentwatch.policy.tables import KnownFile

MAX_ENTRIES = 100_000
GLANCE_ENTRIES = 500  # for each kind of rule
MAX_SECONDS = 2.0
MAX_KNOWN = 16_384
MAX_MASKS = 1024

EXHAUSTED = (
    "the search for forbidden files ran out of its budget; those that it missed are not masked,"
    " and are forbidden only under their present names"
)

_FS_IOC_GETVERSION = 0x80087601
_VIRTUAL = ("/proc", "/sys", "/dev/pts")
_VERBS = ("read", "write", "exec")


class Scan(NamedTuple):
    masks: list[tuple[str, str]]  # a path, and `hide` or `readonly`
    known: list[KnownFile]
    exhausted: bool


def scan(
    bound: Bound, entries: int = MAX_ENTRIES, give_up: Callable[[], bool] = lambda: False
) -> Scan:
    deadline = time.monotonic() + MAX_SECONDS
    return _Scanner(bound, entries, entries, lambda: give_up() or time.monotonic() > deadline).run()


def glance(bound: Bound) -> Scan:
    """Only what is near the top, so that it takes no longer in a large tree."""
    return _Scanner(bound, MAX_ENTRIES, GLANCE_ENTRIES, lambda: False).run()


def _is_tree(rule: FileRule) -> bool:
    return all(patterns.split(pattern)[1] == "**" for pattern in rule.patterns)


class _Scanner:
    def __init__(
        self, bound: Bound, entries: int, entries_a_walk: int, give_up: Callable[[], bool]
    ) -> None:
        self._bound = bound
        self._left, self._entries_a_walk = entries, entries_a_walk
        self._give_up = give_up
        self._exhausted = False
        self._known: dict[tuple[int, int], KnownFile] = {}
        self._linked: dict[int, list[str]] = {}  # inodes with several names, and those seen so far
        self._masks: dict[str, str] = {}
        bits = forbidding_scopes(bound)
        self._rules = {
            bit: [r for r in scope.files if r.forbid and r.args is None and r.rule != GUARD]
            for scope in lifting.every_form(bound)
            if (bit := bits.get(forbids_of(scope), 0))
        }
        self._sides = {  # the bits of each profile
            sum({bits.get(forbids_of(scope), 0) for scope in lifting.in_force(chain)})
            for chain in bound.chains()
        }
        self._all = [
            rule for rules in self._rules.values() for rule in rules if rule.verb in _VERBS
        ]
        self._any = PathIndex(((r.patterns, r.excepts, True) for r in self._all), False)
        self._indexes: dict[tuple[int, str], PathIndex[bool]] = {}

    def run(self) -> Scan:
        trees = [rule for rule in self._all if _is_tree(rule)]
        globs = [rule for rule in self._all if not _is_tree(rule)]
        for root in (root for rule in trees for root in rule.roots):
            self._visit(root)
        # The budget goes to secrets first. A read-only mount protects its files without it.
        self._search([root for rule in trees if rule.verb == "read" for root in rule.roots])
        if globs:
            starts = [root for rule in globs for root in rule.roots]
            near = [top for top in self._working() if any(beneath(top, root) for root in starts)]
            self._search(near + [root for root in starts if root != "/"])
        self._search([root for rule in trees if rule.verb != "read" for root in rule.roots])
        if self._linked:
            self._find_links()
        return Scan(sorted(self._masks.items()), list(self._known.values()), self._exhausted)

    def _working(self) -> list[str]:
        """The working folder and the writable grants, but for the caches of built-ins."""
        grants: list[ArgumentRule | FileRule] = []
        for _, scope in self._bound.scopes():
            grants += scope.arguments
            grants += (rule for rule in scope.files if not rule.forbid)
        own = (g for g in grants if g.verb == "write" and not g.rule.startswith("builtin:"))
        return [self._bound.cwd, *(root for grant in own for root in grant.roots)]

    def _search(self, roots: list[str]) -> None:
        for root in roots:
            self._visit(root)
        for entry in self._walk(roots):
            self._visit(entry.path)

    def _walk(self, roots: list[str]) -> Iterator[os.DirEntry[str]]:
        """Breadth first, so that a spent budget has still seen what is near the top."""
        pending, seen = deque(roots), {*_VIRTUAL}
        floor = max(0, self._left - self._entries_a_walk)
        while pending:
            folder = pending.popleft()
            if folder in seen:
                continue
            seen.add(folder)
            with suppress(OSError), os.scandir(folder) as listing:
                for entry in listing:
                    self._left -= 1
                    if self._left % 64 == 0 and self._give_up():
                        self._left = -1
                    if self._left < floor:
                        self._exhausted = True
                        return
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    yield entry

    def _visit(self, path: str) -> None:
        if not self._any.find(path) or any(beneath(path, top) for top in _VIRTUAL):
            return
        try:
            status = os.lstat(path)
        except OSError:
            return
        if stat.S_ISLNK(status.st_mode):
            return
        folder = stat.S_ISDIR(status.st_mode)
        read, write, run = (self._scopes(verb, path, folder) for verb in _VERBS)
        if not read | write | run:
            return
        if stat.S_ISSOCK(status.st_mode):  # a lift may leave it forbidden for all but `connect`
            lifted = read & ~self._scopes("connect", path)
            read, write, run = read & ~lifted, write & ~lifted, run & ~lifted
        key = status.st_dev, status.st_ino
        if old := self._known.get(key):
            read, write, run = read | old.read, write | old.write, run | old.exec
        if old or len(self._known) < MAX_KNOWN:
            generation = old.generation if old else _generation(path, status)
            self._known[key] = KnownFile(
                old.path if old else path, *key, generation, read, write, run
            )
        else:
            self._exhausted = True
        if folder:
            read, write = (self._scopes_of_tree(verb, path) for verb in _VERBS[:2])
        elif status.st_nlink > 1:
            self._linked.setdefault(status.st_ino, []).append(path)
        self._mask(path, read, write)

    def _scopes(self, verb: str, path: str, folder: bool = False) -> int:
        found, kind = 0, verb + " folder" if folder else verb
        for bit, rules in self._rules.items():
            if (bit, kind) not in self._indexes:
                own = (r for r in rules if verb in verbs.of_rule(r) and verbs.speaks_of(r, folder))
                self._indexes[bit, kind] = PathIndex(
                    ((r.patterns, r.excepts, True) for r in own), False
                )
            if self._indexes[bit, kind].find(path):
                found |= bit
        return found

    def _scopes_of_tree(self, verb: str, folder: str) -> int:
        """The scopes that forbid a folder and all that it could ever hold."""
        found = 0
        for bit, rules in self._rules.items():
            if (bit, verb + " tree") not in self._indexes:
                whole = (
                    (tuple(p for p in r.patterns if p.endswith("/**")), (), True)
                    for r in rules
                    if {*verbs.on_files(verb, True)} <= {*verbs.of_rule(r)}
                    and not r.excepts
                    and not r.only
                )
                self._indexes[bit, verb + " tree"] = PathIndex(whole, False)
            if self._indexes[bit, verb + " tree"].find(folder):
                found |= bit
        return found

    def _mask(self, path: str, read: int, write: int) -> None:
        if all(read & side for side in self._sides):
            kind = "hide"
        elif all(write & side for side in self._sides):
            kind = "readonly"
        else:
            return
        above = path
        while above:
            if self._masks.get(above) in (kind, "hide"):
                return
            above = above.rpartition("/")[0]
        if len(self._masks) < MAX_MASKS:
            self._masks[path] = kind
        else:
            self._exhausted = True

    def _find_links(self) -> None:
        for entry in self._walk(self._working()):
            if entry.inode() in self._linked and entry.path not in self._linked[entry.inode()]:
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    if known := self._known.get((status.st_dev, status.st_ino)):
                        self._mask(entry.path, known.read, known.write)


def _generation(path: str, status: os.stat_result) -> int:
    """Tells a file from a later one that reuses its inode number."""
    if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
        return 0
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            reply = fcntl.ioctl(descriptor, _FS_IOC_GETVERSION, bytes(8))
        finally:
            os.close(descriptor)
    except OSError:
        return 0
    return int(struct.unpack_from("I", reply)[0])
