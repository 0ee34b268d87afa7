"""How far an incident has been dealt with."""

import re
import sqlite3
from typing import Any

from agentwatch.records import summary, times
from agentwatch.records.incident import IncidentNote
from agentwatch.records.values import Fields
from agentwatch.store import rows

_ID = re.compile(r"inc-([ra]?)([0-9]{1,18})")
# The call of a process at a time, which is shown only to the microsecond.
_CALL_AT = (
    "SELECT a.call FROM spans s CROSS JOIN event_rows e ON e.seq BETWEEN s.first AND s.last"
    " CROSS JOIN actors a ON a.seq = e.actor WHERE s.run = ?1 AND s.latest >= ?2"
    " AND s.earliest < ?2 + 1000 AND e.time - ?2 BETWEEN 0 AND 999 AND a.pid = ?3 AND a.run = ?1"
)
_NEWEST = "s.seq = (SELECT max(seq) FROM incident_steps WHERE incident = s.incident)"


def handling(
    db: sqlite3.Connection, incident: str, call_no: int, *, rejected: bool = False
) -> dict[str, Any]:
    """The fields `state`, `notes`, `repeat_of` and `repeats`.

    `rejected` is whether a person said no to its call. Format 1 has no step to tell of that.
    """
    steps = db.execute(
        "SELECT run, time, step, state, lead, user, why FROM incident_steps"
        " WHERE incident = ? ORDER BY seq",
        (incident,),
    ).fetchall()
    if not steps:
        return {"state": "closed" if rejected else "open"}
    notes = [
        IncidentNote(time=times.show(time), user=user, action=step, why=why)
        for _, time, step, _, _, user, why in steps
        if user is not None and step != "answered"
    ]
    if any(step[2] == "answered" for step in steps):
        notes = sorted(notes + _rejections(db, steps[0][0], call_no), key=lambda n: n["time"])
    state, lead = steps[-1][3:5]
    if lead != incident:
        return {"state": state, "notes": notes, "repeat_of": lead}
    return {"state": state, "notes": notes, "repeats": count_repeats(db, lead)}


def standing(db: sqlite3.Connection, incident: str) -> tuple[str | None, str]:
    """Its state, unless it has no step, and the first incident of its group."""
    sql = "SELECT state, lead FROM incident_steps WHERE incident = ? ORDER BY seq DESC LIMIT 1"
    state, lead = db.execute(sql, (incident,)).fetchone() or (None, incident)
    return state, lead


def changed(db: sqlite3.Connection, after: int, through: int) -> dict[str, str]:
    new = "NOT INDEXED WHERE seq > ?1 AND seq <= ?2"
    sql = f"SELECT incident, lead FROM incident_steps {new} ORDER BY seq"
    leads: dict[str, str] = dict(db.execute(sql, (after, through)).fetchall())
    owners = db.execute(
        f"SELECT run, call FROM incident_rows {new}"
        f" UNION SELECT run, call FROM spans {new} AND breaches > 0",
        (after, through),
    )
    for name in {summary.incident_id(*owner) for owner in owners.fetchall()} - leads.keys():
        leads[name] = standing(db, name)[1]
    return leads


def reopened(db: sqlite3.Connection, after: int, through: int) -> list[str]:
    """Those that became news in these seqs, having been a repeat or handled before."""
    found = db.execute(
        "SELECT DISTINCT incident FROM incident_steps s NOT INDEXED"
        " WHERE seq > ?1 AND seq <= ?2 AND step = 'opened' AND ("
        " SELECT state != 'open' OR lead != incident FROM incident_steps"
        " WHERE incident = s.incident AND seq <= ?1 ORDER BY seq DESC LIMIT 1)",
        (after, through),
    )
    return [name for (name,) in found]


def only_answered(db: sqlite3.Connection, incident: str) -> bool:
    """Whether a person was asked about all that it holds, and said no."""
    sql = (
        "SELECT max(step = 'answered') AND NOT count(cause) FROM incident_steps WHERE incident = ?"
    )
    return bool(db.execute(sql, (incident,)).fetchone()[0])


def count_repeats(db: sqlite3.Connection, lead: str) -> int:
    sql = f"SELECT count(*) FROM incident_steps s WHERE lead = ?1 AND incident != ?1 AND {_NEWEST}"
    return int(db.execute(sql, (lead,)).fetchone()[0])


def _rejections(db: sqlite3.Connection, run: int, call: int) -> list[IncidentNote]:
    found = db.execute(
        "SELECT time, user, why FROM action_rows"
        " WHERE run IS nullif(?, 0) AND coalesce(call, 0) = ? AND action = 'reject'",
        (run, call),
    )
    return [
        IncidentNote(time=times.show(time), user=user, action="reject", why=why)
        for time, user, why in found
    ]


def stored(db: sqlite3.Connection, name: str) -> list[Fields]:
    """The row that opened the incident of this id, if there is one."""
    if not (match := _ID.fullmatch(name)):
        return []
    if match[1] == "a":
        return rows.select(db, "alert_rows", "no = ?", int(match[2]))
    where = "call = 0 AND run = ?" if match[1] else "call = ? AND call > 0"
    return rows.select(db, "incident_rows", where, int(match[2]))


def name_of(row: Fields) -> str:
    """From a row of `alert_rows` or `incident_rows`."""
    if "alert" in row:
        return summary.alert_id(row["no"])
    return summary.incident_id(row["run"], row["call"])


def calls_of(db: sqlite3.Connection, row: Fields) -> tuple[int, ...]:
    """The numbers of an incident's calls. An alert may pass through several."""
    sql = "SELECT a.call FROM event_rows e JOIN actors a ON a.seq = e.actor WHERE e.seq = ?"
    first = db.execute(sql, (row.get("first_seq"),)).fetchall()
    for step in row.get("evidence", ()):
        if "time" in step and "pid" in step:
            first += db.execute(_CALL_AT, (row["run"], times.parse(step["time"]), step["pid"]))
    return tuple({row["call"], *(call for (call,) in first)})
