"""Which call a change belongs to, where the kernel saw only the orchestrator make it."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from agentwatch.core.paths import beneath


class PathClaim(NamedTuple):
    """Of an open call whose tool runs in the orchestrator's own process."""

    call: int
    paths: Sequence[str]  # that it is to change
    changes: bool  # whether it is a tool that changes files


def claimant(claims: Sequence[PathClaim], path: str, guess: bool = True) -> int:
    """The latest call that names the path, else with `guess` the latest that changes files."""
    for fits in (str.__eq__, _is_on_the_way):
        for claim in reversed(claims):
            if any(fits(path, named) for named in claim.paths):
                return claim.call
    return next((claim.call for claim in reversed(claims) if claim.changes and guess), 0)


def _is_on_the_way(path: str, named: str) -> bool:
    """A folder above the file, or the temporary name under which it is written."""
    folder, name = os.path.split(named)
    return beneath(named, path) or (os.path.dirname(path) == folder and name in path[len(folder) :])
