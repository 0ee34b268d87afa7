"""What a query asks for, and how that becomes SQL that never reads the whole store."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from agentwatch.core.party import NOBODY, Party
from agentwatch.records.event import Op
from agentwatch.store import sessions
from agentwatch.store.query.path_pattern import PathPattern

END = (1 << 63) - 1
NO_CALL = 0  # the call number of an event outside any call
# Rows are read in pages, so that a slow consumer holds no snapshot and the WAL can be recycled.
PAGE = 500
_FIRST_PAGE = 32  # most callers want only a few rows


@dataclass(frozen=True)
class Selection:
    """Filters that hold together. Times are nanoseconds; `after` and `through` are seqs."""

    run: int | None = None
    calls: tuple[int, ...] | None = None  # may hold NO_CALL
    tool: str | None = None
    party: Party = NOBODY
    party_runs: tuple[int, ...] = ()  # what these do outside calls is that party's too
    path: str | None = None  # events only: as `path` or as `new_path`
    pattern: PathPattern | None = None  # likewise
    ops: tuple[Op, ...] = ()  # events only: any of these
    states: tuple[str, ...] = ()  # incidents only, as are the next four
    severity: str | None = None  # this or graver
    group: str | None = None  # the id of its first incident
    alerts: bool = False  # only those that a rule raised
    grouped: bool = False  # one incident stands for its group
    overlapping: bool = False  # calls only: they need not begin between `since` and `until`
    breaches: bool = False
    since: int | None = None
    until: int | None = None
    after: int = 0
    through: int = END


class Where:
    """Conditions joined by AND, and their arguments."""

    def __init__(self) -> None:
        self._conditions = ["1"]
        self.arguments: list[Any] = []

    def add(self, condition: str, *arguments: Any) -> None:
        """Add the condition, unless an argument is None."""
        if None not in arguments:
            self._conditions.append(condition)
            self.arguments += arguments

    def owner(self, run: str, call: str, selection: Selection) -> None:
        """Filter by run, call, tool and party, given the columns that hold the two numbers."""
        calls = selection.calls
        # A call's index is the narrower one; "+" keeps SQLite from choosing the run's.
        self.add(f"{'+' if calls and any(calls) else ''}{run} = ?", selection.run)
        if calls is not None:
            self.add(f"{'+' if NO_CALL in calls else ''}{call} IN ({','.join(map(str, calls))})")
        self.add(f"(SELECT tool FROM call_begins t WHERE t.no = {call}) = ?", selection.tool)
        if any(selection.party):
            own, arguments = sessions.condition(selection.party)
            own = f"{call} IN (SELECT no FROM call_begins WHERE {own})"
            if runs := ",".join(map(str, selection.party_runs)):
                own = f"({own} OR coalesce({call}, 0) = 0 AND {run} IN ({runs}))"
            self.add(own, *arguments)

    def during(self, start: str, end: str, selection: Selection) -> None:
        self.add(f"{end} >= ?", selection.since)
        # Times show in microseconds, and `until` includes the one that it names.
        self.add(f"{start} - 999 <= ?", selection.until)

    def __str__(self) -> str:
        return " AND ".join(self._conditions)


def paged(
    db: sqlite3.Connection,
    select: str,
    where: Where,
    key: str,
    bounds: tuple[int, int],
    *,
    backwards: bool = False,
    grouped: bool = False,
) -> Iterator[Any]:
    """The rows with `key`, their first column, in (after, through], in its order."""
    after, through = bounds
    sql = (
        f"{select} WHERE {key} > ? AND {key} <= ? AND {where}"
        f"{f' GROUP BY {key}' if grouped else ''}"
        f" ORDER BY {key} {'DESC' if backwards else 'ASC'} LIMIT ?"
    )
    size = _FIRST_PAGE
    while True:
        page = db.execute(sql, (after, through, *where.arguments, size)).fetchall()
        yield from page
        if len(page) < size:
            return
        after, through = (after, page[-1][0] - 1) if backwards else (page[-1][0], through)
        size = PAGE
