"""Something for a person to look at: a call's breaches and block, or what an alert rule found."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from agentwatch.records.base import Record

Severity = Literal["low", "medium", "high"]
IncidentState = Literal["open", "acknowledged", "closed", "muted"]
Handling = Literal["ack", "close", "mute", "reopen", "note"]

SEVERITIES: tuple[Severity, ...] = ("low", "medium", "high")
STATES: tuple[IncidentState, ...] = ("open", "acknowledged", "closed", "muted")
# The state in which each way of handling an incident leaves it. A note changes none.
LEAVES: dict[Handling, IncidentState] = {
    "ack": "acknowledged",
    "close": "closed",
    "mute": "muted",
    "reopen": "open",
}


class IncidentNote(TypedDict):
    """What a person did about an incident."""

    time: str
    user: str
    action: str  # a `Handling`, or `reject`
    why: str | None


@dataclass(slots=True, kw_only=True)
class Incident(Record):
    kind = "incident"
    sparse = frozenset({"evidence"})

    id: str
    time: str
    run: str | None
    call: str | None
    call_uid: str | None
    tool: str | None
    session: str | None = None  # its call's, as is `user`
    user: str | None = None
    summary: str
    blocked: bool
    breaches: int
    first_seq: int
    last_seq: int
    severity: Severity = "high"
    state: IncidentState = "open"
    alert: str | None = None  # the name of the rule that raised it
    notes: list[IncidentNote] = field(default_factory=list)
    repeat_of: str | None = None  # the first incident of its group, unless it is that one
    repeats: int = 0  # how many incidents are repeats of this one
    evidence: list[dict[str, Any]] | None = None  # an alert's actions, in their order

    @property
    def group(self) -> str:
        return self.repeat_of or self.id
