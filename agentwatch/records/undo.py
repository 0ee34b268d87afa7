"""The record of one `agentwatch undo`."""

from dataclasses import dataclass, field

from agentwatch.records.base import Record


@dataclass(slots=True, kw_only=True)
class UndoRecord(Record):
    kind = "undo"

    id: str  # an undo that is interrupted and run again has two records with one id
    time: str  # when it began
    run: str
    user: str
    of: str  # the run's id, or that of the undo which it takes back
    # What was asked for. With none of these it is all.
    call_uid: str | None = None
    from_call_uid: str | None = None
    paths: list[str] = field(default_factory=list)
    forced: bool = False
    changes: int = 0  # how many it made
    complete: bool = True  # false if it failed or was interrupted
