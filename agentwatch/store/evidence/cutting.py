"""Removing the start of the chain but for chosen rows, in a way that still verifies.

A `prunes` record, itself in the chain, gives the hash at the cut and one hash over the spared
rows. The seqs to spare are collected in the temporary table `spared`.
"""

import sqlite3
import time
from typing import NamedTuple

from agentwatch.store.chain import Chain
from agentwatch.store.evidence import walk
from agentwatch.store.schema import EVENTS, TABLES

_SPARED = "seq IN (SELECT seq FROM temp.spared)"
_RUNS = "(SELECT no FROM temp.spared_runs)"
_CALLS = "(SELECT no FROM temp.spared_calls)"


class Cut(NamedTuple):
    through: int
    hash: str
    carried: str


def plan_prune(db: sqlite3.Connection, through: int) -> Cut:
    """Spare what later records refer to, and every run that had not ended by the cut."""
    _spare_runs(
        db,
        f"SELECT no FROM run_starts s WHERE NOT {_ended('run_ends', through)}"
        f" UNION SELECT run FROM spans WHERE seq > {through}"
        f" UNION SELECT run FROM call_begins WHERE seq > {through} AND run IS NOT NULL",
        f"run IS NULL AND NOT {_ended('call_ends', through)}",
    )
    _spare(db, "SELECT seq FROM policies UNION ALL SELECT seq FROM prunes")
    return _finish(db, through, later=f"seq > {through}")


def plan_extract(db: sqlite3.Connection, through: int, run: int) -> Cut:
    """Spare one run, and nothing of any other."""
    _spare_runs(db, f"SELECT {run}", "0")
    _spare(db, "SELECT seq FROM prunes")
    _spare(db, f"SELECT seq FROM spans WHERE run = {run}")
    _spare(
        db,
        f"SELECT seq FROM {EVENTS} WHERE actor IN (SELECT seq FROM actors WHERE run = {run})",
    )
    _spare(
        db,
        "SELECT seq FROM policies WHERE sha256 IN ("
        f"SELECT policy_sha256 FROM run_starts WHERE {_SPARED}"
        f" UNION SELECT policy_sha256 FROM run_reloads WHERE {_SPARED})",
    )
    return _finish(db, through, later="0")


def apply(chain: Chain, cut: Cut, reason: str, *, extract: bool = False) -> int:
    """Make the planned cut, inside `chain.extending()`. Returns how many events went."""
    gone = {
        table: chain.db.execute(
            f"DELETE FROM {table} WHERE seq <= ? AND NOT {_SPARED}", (cut.through,)
        ).rowcount
        for table in TABLES
    }
    chain.db.execute("DELETE FROM links WHERE seq <= ?", (cut.through,))
    chain.add("prunes", (*cut, gone[EVENTS], reason, time.time_ns(), int(extract)))
    return gone[EVENTS]


def _ended(table: str, through: int) -> str:
    return f"EXISTS (SELECT 1 FROM {table} e WHERE e.no = s.no AND e.seq <= {through})"


def _spare(db: sqlite3.Connection, select: str) -> None:
    db.execute(f"INSERT OR IGNORE INTO temp.spared {select}")


def _spare_runs(db: sqlite3.Connection, runs: str, other_calls: str) -> None:
    for table, column in ("spared", "seq"), ("spared_runs", "no"), ("spared_calls", "no"):
        db.execute(f"DROP TABLE IF EXISTS temp.{table}")
        db.execute(f"CREATE TEMP TABLE {table} ({column} INTEGER PRIMARY KEY)")
    db.execute(f"INSERT INTO temp.spared_runs {runs}")
    db.execute(
        "INSERT INTO temp.spared_calls"
        f" SELECT no FROM call_begins s WHERE run IN {_RUNS} OR {other_calls}"
    )
    for table, where in {
        "run_starts": f"no IN {_RUNS}",
        "run_reloads": f"run IN {_RUNS}",
        "run_ends": f"no IN {_RUNS}",
        "call_begins": f"no IN {_CALLS}",
        "approvals": f"call IN {_CALLS}",
        "call_ends": f"no IN {_CALLS}",
        "incident_rows": f"run IN {_RUNS} OR call IN {_CALLS}",
        "checkpoints": "kept",
    }.items():
        _spare(db, f"SELECT seq FROM {table} WHERE {where}")


def _finish(db: sqlite3.Connection, through: int, later: str) -> Cut:
    """Spare the shared rows that the remaining ones refer to."""
    for table, column in (
        ("run_starts", "binding"),
        ("run_reloads", "binding"),
        ("call_begins", "policy"),
        (EVENTS, "folder"),
        (EVENTS, "kind"),
        (EVENTS, "actor"),
        ("actors", "program"),
    ):
        for remaining in later, _SPARED:
            _spare(
                db,
                f"SELECT DISTINCT {column} FROM {table}"
                f" WHERE {remaining} AND {column} BETWEEN 1 AND {through}",
            )
    (digest,) = db.execute("SELECT hash FROM links WHERE seq = ?", (through,)).fetchone()
    return Cut(through, digest.hex(), walk.carried_digest(db, through, _SPARED))
