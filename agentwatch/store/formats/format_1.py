"""Format 1. Released files are compared with this SQL letter for letter, so it never changes."""

from agentwatch.store.formats.description import ChainedTable, StoreFormat

# `more` is a JSON object of the fields that have no column.
_TABLES = {
    "policies": ChainedTable("sha256 TEXT, text TEXT, more TEXT", "a policy"),
    "bindings": ChainedTable("sha256 TEXT, deflated BLOB", "a run's bound policy"),
    "run_starts": ChainedTable(
        "no INT, id TEXT, name TEXT, machine TEXT, user TEXT, command TEXT, cwd TEXT, "
        "policy_sha256 TEXT, binding INT, engine TEXT, mode TEXT, started INT, more TEXT",
        "a run's start",
        run="no",
        time="started",
        shared=("binding",),
    ),
    "run_reloads": ChainedTable(
        "run INT, policy_sha256 TEXT, binding INT, time INT, more TEXT",
        "a policy reload",
        run="run",
        time="time",
        shared=("binding",),
    ),
    "run_ends": ChainedTable(
        "no INT, ended INT, exit_code INT, lost INT, more TEXT",
        "a run's end",
        run="no",
        time="ended",
    ),
    # `fulfils` is the call that a gateway saw the model ask for, which this call then stands for.
    "call_begins": ChainedTable(
        "no INT, uid TEXT, id TEXT, run INT, parent INT, tool TEXT, role TEXT, args TEXT, "
        "decision TEXT, reason TEXT, signals TEXT, policy INT, started INT, fulfils INT, "
        "more TEXT",
        "a call",
        call="no",
        time="started",
        shared=("policy",),
    ),
    "approvals": ChainedTable(
        "call INT, decision TEXT, reason TEXT, approver TEXT, time INT, more TEXT",
        "an approval",
        call="call",
        time="time",
    ),
    "call_ends": ChainedTable(
        "no INT, ended INT, result_sha256 TEXT, complete INT, signals TEXT, more TEXT",
        "a call's end",
        call="no",
        time="ended",
    ),
    "incident_rows": ChainedTable(
        "run INT, call INT, time INT", "an incident", run="run", call="call"
    ),
    "checkpoints": ChainedTable(
        "through INT, hash TEXT, time INT, signature TEXT, kept INT", "a checkpoint"
    ),
    "prunes": ChainedTable(
        "through INT, hash TEXT, carried TEXT, events INT, reason TEXT, time INT, extract INT",
        "a prune",
    ),
    # What events share is stored once, and referred to by its seq.
    "strings": ChainedTable("value TEXT", "a string that records share"),
    "actors": ChainedTable(
        "run INT, call INT, pid INT, tid INT, ppid INT, program INT, program_b64 TEXT",
        "a process that events share",
        shared=("program",),
    ),
    "kinds": ChainedTable(
        "op TEXT, verdict TEXT, rule TEXT, outcome TEXT, prevented INT, path_resolved INT, "
        "errno INT",
        "a verdict that events share",
    ),
    # Where one call's events lie within one batch: an index entry per batch, not per event.
    "spans": ChainedTable(
        "batch INT, run INT, call INT, first INT, last INT, events INT, earliest INT, "
        "latest INT, breaches INT, first_breach INT, last_breach INT",
        "an index of events",
    ),
    "event_rows": ChainedTable(
        "time INT, actor INT, kind INT, folder INT, name TEXT, count INT, extra TEXT",
        "an event",
        shared=("folder", "kind", "actor"),
    ),
}

_INDEXES = {
    "policies_by_sha256": "policies (sha256)",
    "bindings_by_sha256": "bindings (sha256)",
    "run_starts_by_no": "run_starts (no)",
    "run_starts_by_id": "run_starts (id)",
    "run_ends_by_no": "run_ends (no)",
    "call_begins_by_no": "call_begins (no)",
    "call_begins_by_uid": "call_begins (uid)",
    "call_begins_by_id": "call_begins (id)",
    "call_begins_by_run": "call_begins (run)",
    "call_begins_by_intent": "call_begins (fulfils) WHERE fulfils IS NOT NULL",
    "approvals_by_call": "approvals (call)",
    "call_ends_by_no": "call_ends (no)",
    "incident_rows_by_call": "incident_rows (call, run)",
    "spans_by_call": "spans (call, batch)",
    "spans_by_run": "spans (run, batch)",
    "breaches_by_batch": "spans (batch) WHERE breaches > 0",
    "breaches_by_call": "spans (call, batch) WHERE breaches > 0",
    "breaches_by_run": "spans (run, batch) WHERE breaches > 0",
}


def shown_time(column: str) -> str:
    return (
        f"strftime('%Y-%m-%dT%H:%M:%S', {column} / 1000000000, 'unixepoch')"
        f" || printf('.%06dZ', {column} / 1000 % 1000000)"
    )


def _extra(*names: str) -> str:
    return ",\n  ".join(f"json_extract(nullif(e.extra, ''), '$.{n}') AS {n}" for n in names)


_VIEWS = {
    "runs": f"""SELECT s.id, s.name, s.machine, s.user, s.command, s.cwd, s.policy_sha256,
  s.engine, s.mode,
  {shown_time("s.started")} AS started,
  {shown_time("e.ended")} AS ended,
  e.exit_code, coalesce(e.lost, 0) AS lost
FROM run_starts s
LEFT JOIN run_ends e ON e.no = s.no""",
    "calls": f"""SELECT b.uid, b.id, r.id AS run, p.uid AS parent, b.tool, b.role, b.args,
  coalesce(a.decision, b.decision) AS decision, coalesce(a.reason, b.reason) AS reason, a.approver,
  CASE WHEN coalesce(e.signals, '[]') = '[]' THEN b.signals
    WHEN b.signals = '[]' THEN e.signals
    ELSE substr(b.signals, 1, length(b.signals) - 1) || ',' || substr(e.signals, 2) END AS signals,
  s.value AS policy_sha256, e.result_sha256, e.complete,
  {shown_time("b.started")} AS started,
  {shown_time("e.ended")} AS ended
FROM call_begins b
LEFT JOIN run_starts r ON r.no = b.run
LEFT JOIN call_begins p ON p.no = b.parent
LEFT JOIN strings s ON s.seq = b.policy
LEFT JOIN approvals a ON a.call = b.no
LEFT JOIN call_ends e ON e.no = b.no
WHERE NOT EXISTS (SELECT 1 FROM call_begins x WHERE x.fulfils = b.no)""",
    "events": f"""SELECT e.seq,
  {shown_time("e.time")} AS time,
  r.id AS run, c.id AS call, c.uid AS call_uid, c.tool, a.pid, a.tid, a.ppid, p.value AS program,
  k.op, k.verdict, k.rule, k.outcome, k.prevented, e.count,
  f.value || e.name AS path, k.path_resolved, nullif(k.errno, 0) AS errno,
  {_extra("new_path", "argv", "address", "port", "host", "path_b64", "argv_b64")},
  nullif(e.extra, '') AS extra
FROM event_rows e
LEFT JOIN actors a ON a.seq = e.actor
LEFT JOIN kinds k ON k.seq = e.kind
LEFT JOIN strings f ON f.seq = e.folder
LEFT JOIN strings p ON p.seq = a.program
LEFT JOIN run_starts r ON r.no = a.run
LEFT JOIN call_begins c ON c.no = a.call""",
}

FORMAT = StoreFormat(1, _TABLES, _INDEXES, _VIEWS)
