"""Reads that a warden cannot refuse, as no fanotify mark covers them: FIFOs, devices, /proc, /sys.

Landlock can. So a call that lacks one which its run has needs a ruleset, and a thread to bear it.
"""

import collections
import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator

from agentwatch.core import landlock
from agentwatch.core.landlock import Tree
from agentwatch.core.paths import beneath
from agentwatch.policy.compile.trees import inherited

_KERNELS = ("/dev", "/proc", "/sys")
_SHARED_MEMORY = "/dev/shm"  # ordinary files
_SEARCH_BUDGET = 2000  # entries, the shallowest first; a tool's first call waits for the search


def withheld(run_trees: Iterable[Tree], own_trees: Iterable[Tree]) -> list[str]:
    """The unmarked paths that the run may read, and a call with these trees may not."""
    own = dict(own_trees)

    def lacks(path: str) -> bool:
        return not (own.get(path, 0) | inherited(own, path)) & landlock.READ

    found, places = [], []
    for path, rights in run_trees:
        if not rights & landlock.READ or not lacks(path):
            continue
        found += [folder for folder in _KERNELS if beneath(folder, path) and lacks(folder)]
        if not _is_kernels(path):
            places.append(path)
        elif os.path.exists(path):
            found.append(path)
    return sorted({*found, *_fifos_and_devices(places, lacks)})


def _is_kernels(path: str) -> bool:
    return any(beneath(path, folder) for folder in _KERNELS) and not beneath(path, _SHARED_MEMORY)


def _fifos_and_devices(places: list[str], lacks: Callable[[str], bool]) -> Iterator[str]:
    waiting, budget = collections.deque(places), _SEARCH_BUDGET
    while waiting:
        path = waiting.popleft()
        if _is_kernels(path) or not lacks(path):
            continue
        with contextlib.suppress(OSError):
            mode = os.lstat(path).st_mode
            if stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
                yield path
            elif stat.S_ISDIR(mode) and budget:
                with os.scandir(path) as entries:
                    while budget and (entry := next(entries, None)):
                        budget -= 1
                        if not entry.is_file(follow_symlinks=False):
                            waiting.append(entry.path)
