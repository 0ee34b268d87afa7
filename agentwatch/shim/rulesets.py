"""The Landlock rules of each call, at a cost that does not grow with its profile.

A profile can have hundreds of trees, so its ruleset is built once. A call whose arguments name
files needs those on top, but Landlock's layers only narrow. So it gets two: the profile with the
files' whole folders, which is cached too, and a few coarse trees that leave only the files.
"""

import functools
import marshal
import os
import sys
import threading
import time
from collections.abc import Sequence

from agentwatch.core import landlock
from agentwatch.core.landlock import Tree
from agentwatch.core.layout import RUN_ROOT

# A rule holds an inode, so a ruleset is stale once a tree was made or replaced. Data is checked
# for that at every use. The system and code, which are most of the trees, now and then.
_SYSTEM = ("/usr", "/lib", "/lib64", "/bin", "/sbin", "/etc", "/proc", "/sys", "/dev", RUN_ROOT)
_CODE = (".py", ".pyc", ".so", "/__pycache__")
_RECHECK_SECONDS = 1.0

_MAX_WIDENED = 8
_MAX_RECEIVED = 32


class Ruleset:
    """Owns a descriptor, which closes when the last call that uses it lets go."""

    fd = -1

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.fd, self.missing = landlock.ruleset(trees)

    def __del__(self, close=os.close) -> None:  # type: ignore[no-untyped-def]
        if self.fd >= 0:
            close(self.fd)


class _Cached:
    def __init__(self, trees: Sequence[Tree]) -> None:
        self._trees = trees
        settled = tuple(f"{folder}/" for folder in (*_SYSTEM, sys.prefix, sys.base_prefix))
        self._data = [
            path
            for path, rights in trees
            if (rights & landlock.WRITE and not path.startswith(("/dev/", RUN_ROOT)))
            or not (f"{path}/".startswith(settled) or path.endswith(_CODE))
        ]
        self._built: tuple[Ruleset, list[int], list[int]] | None = None
        self._recheck_at = 0.0
        self._locks: dict[int, threading.Lock] = {}  # by process: a fork may copy one that is held

    def ruleset(self) -> Ruleset:
        data = [_inode(path) for path in self._data]
        if ruleset := self._if_fresh(data):
            return ruleset
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            return self._if_fresh(data) or self._refresh(data)

    def _if_fresh(self, data: list[int]) -> Ruleset | None:
        built = self._built
        fresh = built and built[1] == data and time.monotonic() < self._recheck_at
        return built[0] if built and fresh else None

    def _refresh(self, data: list[int]) -> Ruleset:
        built, start = self._built, time.monotonic()
        everything = [_inode(path) for path, _ in self._trees]
        took = time.monotonic() - start  # long on a network file system
        ruleset = built[0] if built and built[2] == everything else Ruleset(self._trees)
        # In place of a missing tree its parent was granted, which is too wide to keep.
        self._built = None if ruleset.missing else (ruleset, data, everything)
        self._recheck_at = time.monotonic() + max(_RECHECK_SECONDS, 100 * took)
        return ruleset


class ProfileRuleset:
    """The trees of one tool and role."""

    def __init__(self, key: str, trees: Sequence[Tree]) -> None:
        self.key = key
        self._trees = trees
        self._widened: dict[frozenset[Tree], tuple[_Cached, list[Tree]]] = {}

    def layers(self, extra: Sequence[Tree]) -> list[Ruleset]:
        folders = frozenset((os.path.dirname(p), rights & ~landlock.ONLY) for p, rights in extra)
        found = self._widened.get(folders)
        if found is None:
            if len(self._widened) >= _MAX_WIDENED:
                self.release()
            coarse = _coarsened(self._trees, [path for path, _ in folders]) if folders else []
            found = self._widened.setdefault(folders, (_Cached([*self._trees, *folders]), coarse))
        wide, coarse = found
        return [wide.ruleset(), Ruleset([*coarse, *extra])] if extra else [wide.ruleset()]

    def release(self) -> None:
        self._widened = {}

    def __reduce__(self) -> tuple[object, ...]:
        """It goes to a pool's workers with each item."""
        return _received, (self.key, self._packed)

    @functools.cached_property
    def _packed(self) -> bytes:
        return marshal.dumps(list(self._trees))


@functools.lru_cache(_MAX_RECEIVED)
def _received(key: str, packed: bytes) -> ProfileRuleset:
    return ProfileRuleset(key, marshal.loads(packed))


class CallRulesets:
    """The trees of one call: its profile's, and those that its arguments name."""

    __slots__ = ("_extra", "_profile")

    def __init__(self, profile: ProfileRuleset, extra: Sequence[Tree]) -> None:
        self._profile = profile
        self._extra = extra

    def restrict(self) -> None:
        for ruleset in self._profile.layers(self._extra):
            landlock.restrict(ruleset.fd)


def _coarsened(trees: Sequence[Tree], folders: Sequence[str]) -> list[Tree]:
    """Few trees that hold all of `trees`, and hold no more of `folders` than those do."""
    beneath = [os.path.join(os.path.realpath(folder), "") for folder in folders]

    def is_apart(path: str) -> bool:
        path = os.path.join(path, "")
        return not any(path.startswith(other) or other.startswith(path) for other in beneath)

    coarse: dict[str, int] = {}
    for path, rights in trees:
        path = os.path.realpath(path)
        while is_apart(parent := os.path.dirname(path)):
            path = parent
        coarse[path] = coarse.get(path, 0) | rights
    return list(coarse.items())


def _inode(path: str) -> int:
    try:
        return os.stat(path).st_ino
    except OSError:
        return 0
