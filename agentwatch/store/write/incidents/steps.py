"""The rows of `incident_steps`. An incident's newest step says its state and its group."""

import sqlite3
from typing import NamedTuple

from agentwatch.records.incident import IncidentState
from agentwatch.store.chain import Chain

ANY_AGENT = "*"  # marks a muted cause, which is muted in every run


class IncidentStep(NamedTuple):
    incident: str
    run: int
    call: int
    time: int
    step: str  # `opened`, `repeated`, `answered`, `silenced`, or what an operator did
    state: IncidentState
    lead: str  # the first incident of its group
    cause: str | None = None
    agent: str | None = None
    event: int | None = None  # the seq of the breach that had the cause
    user: str | None = None
    why: str | None = None

    def store(self, chain: Chain) -> None:
        if "incident_steps" in chain.format.tables:  # format 1 has incidents, but no steps
            chain.add("incident_steps", tuple(self))


def select(db: sqlite3.Connection, where: str, *arguments: object) -> list[IncidentStep]:
    sql = f"SELECT {', '.join(IncidentStep._fields)} FROM incident_steps s WHERE {where}"
    return [IncidentStep._make(row) for row in db.execute(sql, arguments).fetchall()]


def newest(db: sqlite3.Connection, incident: str) -> IncidentStep | None:
    return next(iter(select(db, "incident = ? ORDER BY seq DESC LIMIT 1", incident)), None)


def causes_of(db: sqlite3.Connection, incident: str) -> set[str]:
    sql = "SELECT cause FROM incident_steps WHERE incident = ? AND cause IS NOT NULL"
    return {cause for (cause,) in db.execute(sql, (incident,))}


def of_members(db: sqlite3.Connection, lead: str) -> list[IncidentStep]:
    """The newest step of each incident that is in the group now."""
    return select(
        db,
        "lead = ? AND seq = (SELECT max(seq) FROM incident_steps WHERE incident = s.incident)",
        lead,
    )
