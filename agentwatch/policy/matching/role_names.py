"""Which entry under `roles` a role falls under. In an entry `*` is any text, and `\\*` a star."""

import re
from collections.abc import Collection, Sequence

_WILDCARD = re.compile(r"(?<!\\)\*+")
_ANY_TEXT = "\0"  # stands for a wildcard where one entry is matched against another


def escape(role: str) -> str:
    """The entry for just this role."""
    return role.replace("*", "\\*")


def is_pattern(entry: str) -> bool:
    return len(_fragments(entry)) > 1


def rank(entry: str) -> tuple[bool, int, str]:
    """Of the entries that match a role, the highest applies: the one that spells most of it."""
    return not is_pattern(entry), sum(map(len, _fragments(entry))), entry


def entry_for(role: str | None, entries: Collection[str]) -> str | None:
    """An entry always matches its own text, whatever that holds. No entry matches no role."""
    if role is None or role in entries:
        return role
    matching = [entry for entry in entries if role and _matches(_fragments(entry), role)]
    return max(matching, key=rank, default=None)


def covering(entry: str, entries: Collection[str]) -> str | None:
    """The highest of `entries` that matches every role that `entry` does."""
    return entry if entry in entries else entry_for(_ANY_TEXT.join(_fragments(entry)), entries)


def overlap(one: str, other: str) -> bool:
    """Whether both are patterns, and some role matches both."""
    first, second = _fragments(one), _fragments(other)
    starts = first[0].startswith(second[0]) or second[0].startswith(first[0])
    ends = first[-1].endswith(second[-1]) or second[-1].endswith(first[-1])
    return len(first) > 1 and len(second) > 1 and starts and ends


def _fragments(entry: str) -> list[str]:
    return [part.replace("\\*", "*") for part in _WILDCARD.split(entry.strip())]


def _matches(fragments: Sequence[str], role: str) -> bool:
    """With no backtracking, since the agent chooses the role."""
    if len(fragments) == 1:
        return role == fragments[0]
    first, *middle, last = fragments
    start, end = len(first), len(role) - len(last)
    if start > end or not role.startswith(first) or not role.endswith(last):
        return False
    for fragment in middle:
        found = role.find(fragment, start, end)
        if found < 0:
            return False
        start = found + len(fragment)
    return True
