"""How far an incident has been dealt with."""

import sqlite3
from typing import Any

from agentwatch.records import times
from agentwatch.records.incident import IncidentNote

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
