"""The record of one thing that an operator did."""

from dataclasses import dataclass
from typing import Literal

from agentwatch.records.base import Record
from agentwatch.records.incident import Handling

OperatorVerb = Handling | Literal["stop", "approve", "reject", "reload", "attach", "detach"]

LONGEST_WHY = 2000  # characters


@dataclass(slots=True, kw_only=True)
class OperatorAction(Record):
    kind = "action"

    time: str
    action: OperatorVerb
    user: str
    why: str | None = None
    target: str  # the id of an incident, a run or an approval, or the hash of a reloaded policy
    run: str | None = None
    call: str | None = None
    call_uid: str | None = None
    tool: str | None = None
