"""Removing the start of the chain, except for chosen rows, in a way that still verifies.

A `prunes` record, itself in the chain, gives the hash at the cut and one hash over the spared
rows. The seqs to spare are collected in the temporary table `spared`.
"""

import itertools
import sqlite3
import time
from collections.abc import Iterable
from typing import NamedTuple

from agentwatch.store import schema, sessions
from agentwatch.store.chain import Chain
from agentwatch.store.evidence import walk
from agentwatch.store.formats.description import StoreFormat
from agentwatch.store.schema import EVENTS

_SPARED = "seq IN (SELECT seq FROM temp.spared)"
_RUNS = "(SELECT no FROM temp.spared_runs)"
_CALLS = "(SELECT no FROM temp.spared_calls)"


class Cut(NamedTuple):
    through: int
    hash: str
    carried: str


def plan_prune(db: sqlite3.Connection, through: int) -> Cut:
    """Spare what later records refer to, and every run that had not ended by the cut."""
    form = schema.stated_format(db)

    def named_later(columns: dict[str, str | None]) -> str:
        return " UNION ".join(
            f"SELECT {column} FROM {table} WHERE seq > {through} AND {column} > 0"
            for table, column in columns.items()
            if column
        )

    later_runs = named_later({name: table.run for name, table in form.tables.items()})
    later_calls = named_later({name: table.call for name, table in form.tables.items()})
    _spare_runs(
        db,
        form,
        f"SELECT no FROM run_starts s WHERE NOT {_ended('run_ends', through)}"
        f" UNION SELECT run FROM spans WHERE seq > {through}"
        f" UNION {later_runs}"
        f" UNION SELECT run FROM call_begins WHERE run IS NOT NULL AND no IN ({later_calls})",
        f"run IS NULL AND (NOT {_ended('call_ends', through)} OR no IN ({later_calls}))",
    )
    _spare(db, "SELECT seq FROM policies UNION ALL SELECT seq FROM prunes")
    if "history_rows" in form.tables:
        db.executemany("INSERT INTO temp.spared VALUES (?)", zip(sessions.still_remembered(db)))
    return _finish(db, form, through, later=f"seq > {through}")


def plan_extract(db: sqlite3.Connection, through: int, runs: Iterable[int]) -> Cut:
    """Spare these runs, and nothing of any other."""
    form = schema.stated_format(db)
    _spare_runs(db, form, " UNION ".join(f"SELECT {run}" for run in runs), "0")
    _spare(db, "SELECT seq FROM prunes")
    _spare(db, f"SELECT seq FROM spans WHERE run IN {_RUNS}")
    _spare(
        db,
        f"SELECT seq FROM {EVENTS} WHERE actor IN (SELECT seq FROM actors WHERE run IN {_RUNS})",
    )
    _spare(
        db,
        "SELECT seq FROM policies WHERE sha256 IN ("
        f"SELECT policy_sha256 FROM run_starts WHERE {_SPARED}"
        f" UNION SELECT policy_sha256 FROM run_reloads WHERE {_SPARED})",
    )
    return _finish(db, form, through, later="0")


def apply(chain: Chain, cut: Cut, reason: str, *, extract: bool = False) -> int:
    """Make the planned cut, inside `chain.extending()`. Returns how many events it removed."""
    if not extract and "history_rows" in chain.format.tables:
        sessions.remember(chain, f"seq <= {cut.through} AND NOT {_SPARED}")
    gone = {
        table: chain.db.execute(
            f"DELETE FROM {table} WHERE seq <= ? AND NOT {_SPARED}", (cut.through,)
        ).rowcount
        for table in chain.format.tables
    }
    chain.db.execute("DELETE FROM links WHERE seq <= ?", (cut.through,))
    chain.add("prunes", (*cut, gone[EVENTS], reason, time.time_ns(), int(extract)))
    return gone[EVENTS]


def _ended(table: str, through: int) -> str:
    return f"EXISTS (SELECT 1 FROM {table} e WHERE e.no = s.no AND e.seq <= {through})"


def _spare(db: sqlite3.Connection, select: str) -> None:
    db.execute(f"INSERT OR IGNORE INTO temp.spared {select}")


def _spare_runs(db: sqlite3.Connection, form: StoreFormat, runs: str, other_calls: str) -> None:
    """Start afresh with the rows of these runs, of their calls and of the other calls."""
    for name, column in ("spared", "seq"), ("spared_runs", "no"), ("spared_calls", "no"):
        db.execute(f"DROP TABLE IF EXISTS temp.{name}")
        db.execute(f"CREATE TEMP TABLE {name} ({column} INTEGER PRIMARY KEY)")
    db.execute(f"INSERT INTO temp.spared_runs {runs}")
    db.execute(
        "INSERT INTO temp.spared_calls"
        f" SELECT no FROM call_begins s WHERE run IN {_RUNS} OR {other_calls}"
    )
    for name, table in form.tables.items():
        if table.run:
            _spare(db, f"SELECT seq FROM {name} WHERE {table.run} IN {_RUNS}")
        if table.call:
            _spare(db, f"SELECT seq FROM {name} WHERE {table.call} IN {_CALLS}")
    _spare(db, "SELECT seq FROM checkpoints WHERE kept")


def _finish(db: sqlite3.Connection, form: StoreFormat, through: int, later: str) -> Cut:
    """Spare the shared rows that remaining rows refer to. `later` selects those after the cut."""
    # Backwards, because events refer to actors, which in turn refer to strings.
    for name, table in reversed(list(form.tables.items())):
        for column, remaining in itertools.product(table.shared, (later, _SPARED)):
            _spare(
                db,
                f"SELECT DISTINCT {column} FROM {name}"
                f" WHERE {remaining} AND {column} BETWEEN 1 AND {through}",
            )
    (digest,) = db.execute("SELECT hash FROM links WHERE seq = ?", (through,)).fetchone()
    return Cut(through, digest.hex(), walk.carried_digest(db, form, through, _SPARED))
