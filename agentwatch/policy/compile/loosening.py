"""Landlock trees for a run in which something exact refuses too: marks, or LSM hooks.

A Landlock rule holds an inode. It would refuse a granted file that is replaced or made later, and
it refuses before the marks are asked. So it grants a folder above instead, and they do the rest.
"""

import os
from collections.abc import Iterable

from agentwatch.core import landlock
from agentwatch.core.landlock import Tree
from agentwatch.core.layout import RUN_ROOT, RUN_TMP
from agentwatch.core.paths import beneath
from agentwatch.policy.compile.trees import without_repeats

# No mark covers the first three, and nothing replaces the last.
_KEPT_TIGHT = ("/dev", "/proc", "/sys", RUN_ROOT)


def is_kept_tight(path: str) -> bool:
    return any(beneath(path, folder) for folder in _KEPT_TIGHT)


def loosened(trees: Iterable[Tree], cwd: str, *, writes_are_held: bool) -> list[Tree]:
    """With `writes_are_held` the warden does the writing, so the run itself gets no more of it."""
    rights: dict[str, int] = {}
    for path, own in trees:
        if (folder := _folder_above(path, cwd)) is not None:
            if own & landlock.WRITE and writes_are_held:
                own = own & ~landlock.WRITE | landlock.SPECIAL
            path, own = folder, own & ~landlock.ONLY | landlock.OR_ABOVE
        rights[path] = rights.get(path, 0) | own
    return without_repeats(rights)


def of_temporary(trees: Iterable[Tree], folders: Iterable[str]) -> list[Tree]:
    """What `${tmp}` needs in the machine's temporary folders, where the warden does the writing."""
    rights = 0
    for path, own in trees:
        if beneath(path, RUN_TMP) or beneath(RUN_TMP, path):
            rights |= own & (landlock.READ | landlock.LIST | landlock.EXEC)
            rights |= landlock.SPECIAL if own & landlock.WRITE else 0
    return [(folder, rights) for folder in folders if rights]


def _folder_above(path: str, cwd: str) -> str | None:
    """None where the tree stays as it is. The root would take in /proc and /dev."""
    if is_kept_tight(path) or beneath(cwd, path):
        return None
    folder = cwd if beneath(path, cwd) and cwd != "/" else os.path.dirname(path)
    return path if folder == "/" else folder
