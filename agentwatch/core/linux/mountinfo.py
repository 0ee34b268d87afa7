"""The mounts of this process's mount namespace."""

import contextlib
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from agentwatch.core.paths import beneath, rebase


class Mount(NamedTuple):
    id: int
    device: str  # "major:minor", the same for every mount of one file system
    root: str  # the folder of that file system which shows at `point`
    point: str
    kind: str


def read() -> list[Mount]:
    """In the kernel's order, which lists a mount after the one that it covers."""
    with open("/proc/self/mountinfo", "rb") as table:
        return parse(table)


def parse(lines: Iterable[bytes]) -> list[Mount]:
    rows = [line.split(b" ") for line in lines]
    return [
        Mount(
            int(row[0]),
            row[2].decode(),
            _unescape(row[3]),
            _unescape(row[4]),
            _unescape(row[row.index(b"-", 6) + 1]),
        )
        for row in rows
    ]


def aliases(path: str, table: list[Mount]) -> list[str]:
    """The other places where bind mounts may show `path`, or a part of it."""
    holders = [mount for mount in table if beneath(path, mount.point)]
    if not holders:
        return []
    home = max(reversed(holders), key=lambda mount: len(mount.point))
    inside = rebase(path, home.point, home.root)
    found = []
    for other in table:
        if other.device != home.device or other is home:
            continue
        if beneath(inside, other.root):
            original, alias = path, rebase(inside, other.root, other.point)
        elif beneath(other.root, inside):
            original, alias = rebase(other.root, inside, path), other.point
        else:
            continue
        with contextlib.suppress(OSError):  # a later mount may cover either
            if alias != original and os.path.samestat(os.lstat(original), os.lstat(alias)):
                found.append(alias)
    return found


def _unescape(field: bytes) -> str:
    if b"\\" in field:
        field = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field)
    return os.fsdecode(field)
