"""Format 2: the `calls` view has `outcome`."""

from agentwatch.store.formats import format_1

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

FORMAT = format_1.FORMAT.extended(views={"calls": _CALLS})
