"""What a run keeps for undo. A warden imports it, so it needs only the standard library."""

import functools
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from agentwatch.core.paths import ancestors, beneath
from agentwatch.policy.matching import patterns

MAX_SIZE = 2 << 30
KEEP_FOR = 7 * 86400.0

_WILDCARDS = {
    patterns.NAME: "[^/]*",
    patterns.ALL: ".*",
    patterns.FOLDERS: "(?:.*/)?",
    patterns.BENEATH: "",
}


class UndoRules(NamedTuple):
    max_size: int = MAX_SIZE  # in bytes
    keep_for: float = KEEP_FOR  # in seconds
    skip: tuple[str, ...] = ()  # the policy's own bound patterns, each with all beneath it
    # Resolved folders. Of those above a path the nearest decides, and of two equal ones `work`.
    scratch: tuple[str, ...] = ()
    work: tuple[str, ...] = ()

    def skips(self, path: bytes) -> bool:
        """Whether changes to this absolute path, which has no symlinks, go unkept."""
        tree = path + b"/"
        for folder, spared, ways in _scratch(self):
            if tree.startswith(folder) and not tree.startswith(spared) and path not in ways:
                return True
        return bool(self.skip) and _skipped(self.skip).match(path) is not None

    def alike_start(self, path: bytes) -> bytes:
        """A start of the path, up to a slash, such that `skips` says the same of all that have it.

        Empty if there is none.
        """
        at = -1 if self.skip or not path.startswith(b"/") else 0
        while at >= 0 and (path[:at] or b"/") in _above_limits(self):
            at = path.find(b"/", at + 1)
        return path[: at + 1]

    def to_json(self) -> dict[str, Any]:
        return self._asdict()

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "UndoRules":
        values: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in data.items()}
        return cls(**values)


@functools.lru_cache(64)
def _skipped(skip: tuple[str, ...]) -> re.Pattern[bytes]:
    return re.compile("|".join(map(_tree, skip)).encode("latin-1"), re.DOTALL)


@functools.lru_cache(64)
def _scratch(rules: UndoRules) -> list[tuple[bytes, tuple[bytes, ...], set[bytes]]]:
    """Each folder, the work in it, and the ways to that, without which it cannot come back."""
    found = []
    for folder in rules.scratch:
        inside = [work for work in rules.work if beneath(work, folder)]
        ways = {os.fsencode(above) for work in inside for above in ancestors(work)}
        found.append((_with_slash(folder), tuple(map(_with_slash, inside)), ways))
    return found


def _with_slash(folder: str) -> bytes:
    return os.fsencode(folder.rstrip("/") + "/")


@functools.lru_cache(64)
def _above_limits(rules: UndoRules) -> frozenset[bytes]:
    limits = (*rules.scratch, *rules.work)
    return frozenset(os.fsencode(above) for folder in limits for above in ancestors(folder))


def _tree(pattern: str) -> str:
    return _spelt(pattern).removesuffix("/") + r"(?:/|\Z)"


def _spelt(pattern: str) -> str:
    return "".join(_WILDCARDS.get(char, re.escape(char)) for char in patterns.path_word(pattern))
