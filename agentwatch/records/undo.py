"""The record of one `agentwatch undo`."""

from dataclasses import dataclass, field

from agentwatch.records.base import Record


@dataclass(slots=True, kw_only=True)
class UndoRecord(Record):
    kind = "undo"

    id: str
    time: str
    run: str
    user: str
    calls: list[str] = field(default_factory=list)  # the uids of those that were asked for
    paths: list[str] = field(default_factory=list)  # likewise
    forced: bool = False
    changes: int = 0  # how many it made
    complete: bool = True  # false if it failed or was interrupted
