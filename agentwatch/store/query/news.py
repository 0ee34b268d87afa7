"""Which stored rows are news to someone on call, as opposed to repeats and muted ones.

The answers depend only on what was stored with each row, so a backlog gives the same ones.
"""

import sqlite3

from agentwatch.records import summary

# A condition on `alert_rows`.
ALERT_IS_NEWS = (
    "(SELECT step FROM incident_steps WHERE incident = 'inc-a' || alert_rows.no"
    " ORDER BY seq LIMIT 1) = 'opened'"
)


def unmuted_block(call: str) -> str:
    """A condition on a row that decides a call, given the column with that call's number."""
    return (
        "decision = 'block' AND NOT EXISTS (SELECT 1 FROM incident_steps"
        f" WHERE incident = 'inc-' || {call} AND step = 'repeated' AND state = 'muted'"
        " AND event IS NULL)"
    )


def first_new_breach(
    db: sqlite3.Connection, run: int, call: int, first: int, last: int
) -> int | None:
    """Among a call's breaches between these seqs. In format 1, which has no steps, all are new."""
    new, known = db.execute(
        "SELECT min(event) FILTER (WHERE step = 'opened' AND event >= ?), count(*)"
        " FROM incident_steps WHERE incident = ? AND event <= ?",
        (first, summary.incident_id(run, call), last),
    ).fetchone()
    return new if known else first


def incident_of_call(db: sqlite3.Connection, uid: str | None) -> str | None:
    found = db.execute("SELECT no FROM call_begins WHERE uid = ?", (uid,)).fetchall()
    return summary.incident_id(0, found[0][0]) if found else None
