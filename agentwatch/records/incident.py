"""The record of one call's breaches and block, or of a run's breaches outside any call."""

from dataclasses import dataclass

from agentwatch.records.base import Record


@dataclass(slots=True, kw_only=True)
class Incident(Record):
    kind = "incident"

    id: str
    time: str
    run: str | None
    call: str | None
    call_uid: str | None
    tool: str | None
    summary: str
    blocked: bool
    breaches: int
    first_seq: int
    last_seq: int
