"""What a store that verifies says itself that it lacks."""

import json
import sqlite3
from typing import Any, NamedTuple

from agentwatch.store import schema
from agentwatch.store.chain import Head


class Losses(NamedTuple):
    lost: dict[str, int]  # counted events, by run
    unknown: list[str]  # the runs with `lost_unknown`
    incomplete_calls: int
    open_runs: int  # whose losses are not counted yet
    follows: dict[str, Any] | None = (
        None  # the `store` that was lost before this one, and its `seq`
    )


def of_store(db: sqlite3.Connection, head: Head) -> Losses:
    """The file may be of a format that has no gaps."""
    has_gaps = "gap_rows" in schema.stated_format(db).tables
    gaps = "gap_rows" if has_gaps else "(SELECT 0 AS run, 0 AS call)"
    runs = db.execute(
        f"SELECT id, lost, s.no IN (SELECT run FROM {gaps}) OR (e.no AND lost IS NULL) AS unknown,"
        " e.no IS NULL FROM run_starts s LEFT JOIN run_ends e USING (no)"
        " WHERE lost OR unknown OR e.no IS NULL ORDER BY s.no"
    ).fetchall()
    (calls,) = db.execute(
        "SELECT count(*) FROM (SELECT no FROM call_ends WHERE NOT complete"
        f" UNION SELECT call FROM {gaps} WHERE call)"
    ).fetchone()
    return Losses(
        {run: lost for run, lost, _, _ in runs if lost},
        [run for run, _, is_unknown, _ in runs if is_unknown],
        calls,
        sum(is_open for *_, is_open in runs),
        json.loads(head.state).get("follows"),
    )
