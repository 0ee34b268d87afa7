"""Sums over the stored changes of runs. Those that undos made are left out."""

from agentwatch.records.change import ChangeTally
from agentwatch.store.query.reader import Reader

Owner = tuple[str, str | None]  # a run's id, and a call's uid or None for outside calls


def parts(reader: Reader, run: int) -> list[tuple[int, int, int]]:
    """For each call and `part`, in that order: the two, and how many changes are stored."""
    return reader.db.execute(
        "SELECT call, part, count(*) FROM change_rows WHERE run = ? AND undo IS NULL"
        " GROUP BY call, part ORDER BY call, part",
        (run,),
    ).fetchall()


def owners(reader: Reader, after: int, through: int) -> list[Owner]:
    """Whose changes lie between these seqs."""
    return reader.db.execute(
        "SELECT r.id, c.uid FROM (SELECT DISTINCT run, call FROM change_rows NOT INDEXED"
        " WHERE seq > ? AND seq <= ? AND undo IS NULL) x"
        " JOIN run_starts r ON r.no = x.run LEFT JOIN call_begins c ON c.no = x.call",
        (after, through),
    ).fetchall()


def of(reader: Reader, owner: Owner) -> ChangeTally:
    tally = ChangeTally()
    for kind, is_folder, undoable, count in reader.db.execute(
        "SELECT change, json_extract(more, '$.type') = 'folder', undoable, count(*)"
        " FROM change_rows WHERE run = (SELECT no FROM run_starts WHERE id = ?)"
        " AND call = coalesce((SELECT no FROM call_begins WHERE uid = ?), 0) AND undo IS NULL"
        " GROUP BY 1, 2, 3",
        owner,
    ).fetchall():
        tally.add(kind, bool(is_folder), not undoable, count)
    return tally
