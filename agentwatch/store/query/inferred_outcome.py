"""The outcome of a call whose end states none, as in the records of the first release."""

import sqlite3

from agentwatch.core.client import CallOutcome
from agentwatch.records.values import Fields

# The exit that ends a call is stored shortly before that end, so no more rows than these are read.
_ROWS_SEARCHED = 10_000


def infer(db: sqlite3.Connection, begin: Fields, decision: str, end: Fields) -> CallOutcome | None:
    """From the call's rows in `call_begins` and `call_ends`, and the decision that stood."""
    if end["result_sha256"]:
        return "returned"
    if begin.get("origin") == "gateway":
        if _exists(db, "call_begins WHERE fulfils = ?", begin["no"]):
            return None  # the call that carried it out has the outcome
        return "blocked" if decision == "block" else "killed"
    if decision == "block" and not _exists(
        db, "run_starts WHERE no = ? AND mode = 'audit'", begin["run"]
    ):
        return "blocked"
    if _outlasted_its_caller(db, begin, end):
        return "killed"
    # A function's result is always hashed. A `with` block or a command need not have one.
    return "raised" if begin.get("source") else "returned"


def _outlasted_its_caller(db: sqlite3.Connection, begin: Fields, end: Fields) -> bool:
    if _exists(db, "run_ends WHERE no = ? AND ended <= ?", begin["run"], end["ended"]):
        return True
    return _exists(
        db,
        "event_rows e WHERE e.seq > ? AND e.seq < ? AND e.time BETWEEN ? AND ?"
        " AND e.extra != '' AND (SELECT op FROM kinds WHERE seq = e.kind) = 'exit'"
        " AND (SELECT pid FROM actors WHERE seq = e.actor) = ?",
        *(max(begin["seq"], end["seq"] - _ROWS_SEARCHED), end["seq"]),
        *(begin["started"], end["ended"], begin.get("pid")),
    )


def _exists(db: sqlite3.Connection, source: str, *arguments: object) -> bool:
    return bool(db.execute(f"SELECT 1 FROM {source} LIMIT 1", arguments).fetchall())
