"""Format 2: changes to files and undos, and the `calls` view has `outcome`."""

from agentwatch.store.formats import format_1
from agentwatch.store.formats.description import ChainedTable

_TABLES = {
    # `undo` is the id of the undo that made the change. `part` is the place in the run's journal of
    # steps up to which the call's changes were summed up, so that a new daemon can go on from it.
    "change_rows": ChainedTable(
        "run INT, call INT, undo TEXT, part INT, time INT, change TEXT, path TEXT, undoable INT, "
        "sha256_before TEXT, sha256_after TEXT, more TEXT",
        "a change to a file",
        run="run",
        time="time",
    ),
    "undo_rows": ChainedTable(
        "id TEXT, run INT, user TEXT, time INT, changes INT, complete INT, more TEXT",
        "an undo",
        run="run",
        time="time",
    ),
}

_INDEXES = {"changes_by_run": "change_rows (run, call)", "undos_by_id": "undo_rows (id)"}

# Where a call's end states no outcome, this infers it as `query/inferred_outcome.py` does.
_OUTCOME = """CASE
    WHEN e.no IS NULL THEN NULL
    WHEN json_extract(nullif(e.more, ''), '$.outcome') IS NOT NULL
      THEN json_extract(e.more, '$.outcome')
    WHEN e.result_sha256 != '' THEN 'returned'
    WHEN json_extract(nullif(b.more, ''), '$.origin') = 'gateway'
      THEN CASE coalesce(a.decision, b.decision) WHEN 'block' THEN 'blocked' ELSE 'killed' END
    WHEN coalesce(a.decision, b.decision) = 'block' AND r.mode IS NOT 'audit' THEN 'blocked'
    WHEN EXISTS (SELECT 1 FROM run_ends x WHERE x.no = b.run AND x.ended <= e.ended) THEN 'killed'
    WHEN EXISTS (SELECT 1 FROM event_rows x
      WHERE x.seq > max(b.seq, e.seq - 10000) AND x.seq < e.seq
        AND x.time BETWEEN b.started AND e.ended AND x.extra != ''
        AND (SELECT op FROM kinds WHERE seq = x.kind) = 'exit'
        AND (SELECT pid FROM actors WHERE seq = x.actor) = json_extract(nullif(b.more, ''), '$.pid')
      ) THEN 'killed'
    WHEN json_extract(nullif(b.more, ''), '$.source') != '{}' THEN 'raised'
    ELSE 'returned' END AS outcome"""

_CALLS = format_1.FORMAT.views["calls"].replace(" AS ended\n", f" AS ended,\n  {_OUTCOME}\n")

_CHANGES = f"""SELECT x.seq,
  {format_1.shown_time("x.time")} AS time,
  r.id AS run, c.id AS call, c.uid AS call_uid, c.tool, x.undo, x.change, x.path,
  json_extract(x.more, '$.new_path') AS new_path,
  x.undoable, x.sha256_before, x.sha256_after, x.more AS extra
FROM change_rows x
LEFT JOIN run_starts r ON r.no = x.run
LEFT JOIN call_begins c ON c.no = x.call"""

_UNDOS = f"""SELECT x.seq, x.id,
  {format_1.shown_time("x.time")} AS time,
  r.id AS run, x.user, x.changes, x.complete, x.more AS extra
FROM undo_rows x
LEFT JOIN run_starts r ON r.no = x.run"""

FORMAT = format_1.FORMAT.extended(
    tables=_TABLES,
    indexes=_INDEXES,
    views={"calls": _CALLS, "changes": _CHANGES, "undos": _UNDOS},
)
