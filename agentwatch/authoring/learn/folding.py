"""Many files to few folders, never to one that is closed."""

from collections import Counter
from collections.abc import Callable, Iterable

from agentwatch.authoring.learn.anchors import above, parent

IsClosed = Callable[[str], bool]

SIBLINGS = {"read": 3, "write": 2}  # this many in one folder stand for the folder
MANY = 8  # as do this many at any depth beneath it. The working folder always takes as many.


def is_covered(name: str, granted: set[str], is_closed: IsClosed) -> bool:
    """A closed folder is granted by name only, so it covers nothing."""
    return any(folder in granted and not is_closed(folder) for folder in above(name))


def fold(names: Iterable[str], siblings: int, is_closed: IsClosed) -> set[str]:
    given = set(names)
    kept = {name for name in given if not is_covered(name, given, is_closed)}
    beneath = Counter(folder for name in kept for folder in above(name))
    direct = Counter(map(parent, kept))
    for folder in sorted(beneath, key=lambda name: -name.count("/")):
        near = direct[folder] >= siblings and folder != "."
        if not is_closed(folder) and (near or beneath[folder] >= MANY):
            kept.add(folder)
            direct[parent(folder)] += 1
            beneath.subtract(dict.fromkeys(above(folder), beneath[folder] - 1))
    return {name for name in kept if not is_covered(name, kept, is_closed)}
