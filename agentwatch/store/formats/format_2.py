"""Format 2: changes to files, undos, alerts, the states of incidents, and what operators do."""

from agentwatch.store.formats import format_1, party_columns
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
    # Events of the run may be missing, uncounted. A row with a call says so of that call too.
    "gap_rows": ChainedTable(
        "run INT, call INT, time INT, cause TEXT", "a gap in the record", run="run", time="time"
    ),
    "undo_rows": ChainedTable(
        "id TEXT, run INT, user TEXT, time INT, changes INT, complete INT, more TEXT",
        "an undo",
        run="run",
        time="time",
    ),
    # One reading of a flow's totals. Of the rows with one `run` and `flow`, the last counts.
    "flow_rows": ChainedTable(
        "run INT, call INT, flow INT, first INT, time INT, last_sent INT, pid INT, program TEXT, "
        "protocol TEXT, inbound INT, host TEXT, address TEXT, port INT, connections INT, "
        "reused INT, bytes_sent INT, bytes_received INT, more TEXT",
        "a count of bytes",
        run="run",
        time="time",
    ),
    "alert_rows": ChainedTable(
        "no INT, run INT, call INT, time INT, alert TEXT, severity TEXT, summary TEXT, "
        "first_seq INT, last_seq INT, more TEXT",
        "an alert",
        run="run",
        time="time",
    ),
    # See `IncidentStep`. Each incident has steps of its own, so that a prune or a bundle that keeps
    # only some incidents of a group keeps their state.
    "incident_steps": ChainedTable(
        "incident TEXT, run INT, call INT, time INT, step TEXT, state TEXT, lead TEXT, "
        "cause TEXT, agent TEXT, event INT, user TEXT, why TEXT",
        "a step of an incident",
        run="run",
        call="call",
        time="time",
    ),
    "action_rows": ChainedTable(
        "run INT, call INT, time INT, action TEXT, target TEXT, user TEXT, why TEXT, more TEXT",
        "an operator's action",
        run="run",
        call="call",
        time="time",
    ),
    # A call or an action begins to wait for a person. `id` is the one that `approvals` takes.
    "wait_rows": ChainedTable(
        "run INT, call INT, time INT, id TEXT, deadline INT, more TEXT",
        "a wait for approval",
        run="run",
        call="call",
        time="time",
    ),
    # How many calls of one kind `prune` has removed from a session, which is named by its key.
    "history_rows": ChainedTable(
        "session TEXT, origin TEXT, account TEXT, tool TEXT, role TEXT, decision TEXT, calls INT",
        "a count of pruned calls",
    ),
}

_INDEXES = {
    "changes_by_run": "change_rows (run, call)",
    "undos_by_id": "undo_rows (id)",
    "gaps_by_run": "gap_rows (run, call)",
    "flows_by_run": "flow_rows (run, flow)",
    "alerts_by_run": "alert_rows (run, call)",
    "alerts_by_no": "alert_rows (no)",
    "steps_by_incident": "incident_steps (incident)",
    "steps_by_lead": "incident_steps (lead)",
    "steps_by_cause": "incident_steps (cause, agent) WHERE cause IS NOT NULL",
    "actions_by_run": "action_rows (run, time)",
    "history_by_session": "history_rows (session)",
    **{
        f"call_begins_by_{name}": f"call_begins ({value}) WHERE {value} IS NOT NULL"
        for name, value in (("session", party_columns.SESSION), ("user", party_columns.USER))
    },
}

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

_DECISION = """CASE WHEN a.seq IS NULL AND e.seq IS NULL
    AND json_extract(nullif(b.more, ''), '$.pending') THEN 'pending'
    ELSE coalesce(a.decision, b.decision) END AS decision"""

_COMPLETE = """
  CASE WHEN EXISTS (SELECT 1 FROM gap_rows g WHERE g.run = b.run AND g.call = b.no) THEN 0
    ELSE e.complete END AS complete,"""

_RESULT = "json_extract(nullif(e.more, ''), '$.result') AS result"

_CALLS = (
    format_1.FORMAT.views["calls"]
    .replace("coalesce(a.decision, b.decision) AS decision", _DECISION)
    .replace(" e.complete,", _COMPLETE)
    .replace(
        " AS ended\n", f" AS ended,\n  {_OUTCOME},\n  {party_columns.shown('b')},\n  {_RESULT}\n"
    )
)

_RUNS = format_1.FORMAT.views["runs"].replace(
    " AS lost\n",
    """ AS lost,
  EXISTS (SELECT 1 FROM gap_rows WHERE run = s.no) OR (e.no IS NOT NULL AND e.lost IS NULL)
    AS lost_unknown,
  (SELECT user FROM action_rows WHERE run = s.no AND action = 'stop' ORDER BY time) AS stopped_by,
  json_extract(nullif(s.more, ''), '$.attached') AS attached,
  json_extract(nullif(s.more, ''), '$.session') AS session
""",
)

_NOTES = f"""(SELECT json_group_array(json_object('time', {format_1.shown_time("time")},
    'user', user, 'action', action, 'why', why)) FROM (
    SELECT time, user, step AS action, why FROM incident_steps
      WHERE incident = i.id AND user IS NOT NULL AND step != 'answered'
    UNION ALL SELECT time, user, action, why FROM action_rows
      WHERE i.alert IS NULL AND EXISTS (SELECT 1 FROM incident_steps
        WHERE incident = i.id AND step = 'answered') AND run IS nullif(i.run, 0)
        AND coalesce(call, 0) = i.call AND action = 'reject'
    ORDER BY time)) AS notes"""


def _breached(name: str, which: str, own: str) -> str:
    """`own` finds an incident's spans. Calls and runs each need their own index for that."""
    spans = f"FROM spans WHERE breaches > 0 AND {own}"
    return f"""SELECT seq, {name} AS id, run, call, time,
    NULL AS alert, NULL AS severity, NULL AS summary,
    (SELECT coalesce(sum(breaches), 0) {spans}) AS breaches,
    (SELECT min(first_breach) {spans}) AS first_seq,
    (SELECT max(last_breach) {spans}) AS last_seq
  FROM incident_rows x WHERE {which}"""


# It says what `query/assembler.py` says, but for `summary`, which names only the first breach.
_INCIDENTS = f"""SELECT i.id,
  {format_1.shown_time("i.time")} AS time,
  r.id AS run, c.id AS call, c.uid AS call_uid, c.tool,
  coalesce(i.severity, CASE WHEN s.state IS NOT NULL AND NOT EXISTS (SELECT 1 FROM incident_steps
      WHERE incident = i.id AND cause IS NOT NULL) AND EXISTS (SELECT 1 FROM incident_steps
      WHERE incident = i.id AND step = 'answered') THEN 'low'
    WHEN i.breaches THEN 'high' WHEN a.approver IS NULL THEN 'medium' ELSE 'low' END) AS severity,
  coalesce(s.state, CASE WHEN a.decision = 'block' AND a.approver IS NOT NULL AND NOT i.breaches
    THEN 'closed' ELSE 'open' END) AS state,
  i.alert,
  coalesce(c.tool, 'the orchestrator') || ': ' || coalesce(i.alert || ': ' || i.summary,
    (SELECT op || ' ' || coalesce(path, method || ' ' || url, host, address, '')
      FROM events WHERE seq = i.first_seq),
    'blocked: ' || coalesce(a.reason, c.reason, 'no reason given')) AS summary,
  i.alert IS NULL AND coalesce(a.decision, c.decision) IS 'block' AS blocked, i.breaches,
  coalesce(i.first_seq, c.seq, i.seq) AS first_seq, coalesce(i.last_seq, c.seq, i.seq) AS last_seq,
  nullif(s.lead, i.id) AS repeat_of,
  {_NOTES},
  {party_columns.shown("c")}
FROM (
  {_breached("'inc-' || call", "call > 0", "call = x.call")}
  UNION ALL
  {_breached("'inc-r' || run", "call = 0", "run = x.run AND +call = 0")}
  UNION ALL
  SELECT seq, 'inc-a' || no, run, call, time, alert, severity, summary, 0, first_seq, last_seq
  FROM alert_rows) i
LEFT JOIN run_starts r ON r.no = i.run
LEFT JOIN call_begins c ON c.no = i.call
LEFT JOIN approvals a ON a.call = i.call
LEFT JOIN incident_steps s ON s.seq = (SELECT max(seq) FROM incident_steps WHERE incident = i.id)
ORDER BY i.seq"""

_ACTIONS = f"""SELECT x.seq,
  {format_1.shown_time("x.time")} AS time,
  x.action, x.target, x.user, x.why,
  r.id AS run, c.id AS call, c.uid AS call_uid, c.tool, x.more AS extra
FROM action_rows x
LEFT JOIN run_starts r ON r.no = x.run
LEFT JOIN call_begins c ON c.no = x.call"""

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

_FLOWS = f"""SELECT x.seq,
  {format_1.shown_time("x.first")} AS first,
  {format_1.shown_time("x.time")} AS last,
  r.id AS run, c.id AS call, c.uid AS call_uid, c.tool, x.pid, x.program, x.protocol, x.inbound,
  x.host, x.address, x.port, x.connections, x.reused, x.bytes_sent, x.bytes_received
FROM flow_rows x
LEFT JOIN run_starts r ON r.no = x.run
LEFT JOIN call_begins c ON c.no = x.call
WHERE NOT EXISTS (SELECT 1 FROM flow_rows n
  WHERE n.run = x.run AND n.flow = x.flow AND n.seq > x.seq)"""

_OF_REQUESTS = "".join(
    f",\n  json_extract(nullif(e.extra, ''), '$.{name}') AS {name}"
    for name in ("method", "url", "status", "secret", "withheld")
)
_EVENTS = format_1.FORMAT.views["events"].replace(
    "\nFROM ", f"{_OF_REQUESTS},\n  {party_columns.shown('c')}\nFROM "
)

FORMAT = format_1.FORMAT.extended(
    tables=_TABLES,
    indexes=_INDEXES,
    views={
        "runs": _RUNS,
        "calls": _CALLS,
        "events": _EVENTS,
        "changes": _CHANGES,
        "undos": _UNDOS,
        "flows": _FLOWS,
        "incidents": _INCIDENTS,
        "actions": _ACTIONS,
    },
)
