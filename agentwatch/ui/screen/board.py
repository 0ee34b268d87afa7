"""What the screen knows: the latest runs and calls, and what each did."""

from dataclasses import dataclass, field

from agentwatch.analysis.activity import Activity
from agentwatch.records.call import Call
from agentwatch.records.change import ChangeTally
from agentwatch.records.incident import Incident
from agentwatch.records.run import Run
from agentwatch.records.undo import UndoRecord
from agentwatch.records.waiting import WaitingAction
from agentwatch.ui.feeds.steps import AlertStep, EventStep, RunStep, Step

MAX_ENTRIES = 400
_ACTIONS = 100  # of each kind in one entry
_MAX_DEPTH = 4  # of the indent for nested calls


@dataclass(eq=False)
class BoardEntry:
    """A call, a stretch in which the run acted outside any call, or an action that waits."""

    key: str
    run: str | None
    time: str
    call: Call | None = None
    depth: int = 0
    activity: Activity = field(default_factory=lambda: Activity(_ACTIONS))
    unloaded: int = 0  # events that were never read
    version: int = 0  # rises with each change, so that its rows can be cached
    asked: WaitingAction | None = None
    changed: ChangeTally | None = None
    alerts: dict[str, Incident] = field(default_factory=dict)
    undos: list[UndoRecord] = field(default_factory=list)

    @property
    def waiting(self) -> bool:
        return bool(self.asked or (self.call and self.call.pending))

    @property
    def incident(self) -> bool:
        return bool(
            self.activity.breaches.total or self.alerts or (self.call and self.call.blocked)
        )


class Board:
    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        self.entries: dict[str, BoardEntry] = {}
        self.asked: list[BoardEntry] = []  # from the daemon: the store has them only afterwards
        self.breaches = 0
        self._outside: dict[str | None, BoardEntry] = {}

    def missing_call(self, step: Step) -> str | None:
        """The uid of an event's call, if it is not here. Put that call before applying the step."""
        uid = step.record.call_uid if isinstance(step, EventStep | AlertStep) else None
        return None if uid in self.entries else uid

    def apply(self, step: Step) -> None:
        if isinstance(step, EventStep):
            event = step.record
            entry = self.entries.get(event.call_uid or "")
            entry = entry or self._stretch(event.run, event.seq, event.time)
            entry.activity.add(event)
            entry.version += 1
            self.breaches += event.is_breach
        elif isinstance(step, AlertStep):
            alert = step.record
            entry = self.entries.get(alert.call_uid or "")
            entry = entry or self._stretch(alert.run, alert.last_seq, alert.time)
            entry.alerts[alert.id] = alert
            entry.version += 1
        elif isinstance(step, RunStep):
            run = step.record
            if run.id not in self.runs:
                self._outside[run.id] = self._add(BoardEntry(run.id, run.id, step.time))
            self.runs[run.id] = run
        else:
            self.put_call(step.record)

    def put_call(self, call: Call) -> None:
        entry = self.entries.get(call.uid)
        if entry is None:
            parent = self.entries.get(call.parent or "")
            depth = min(parent.depth + 1, _MAX_DEPTH) if parent else 0
            entry = self._add(BoardEntry(call.uid, call.run, call.started, call, depth))
            self._outside.pop(call.run, None)
        entry.call = call
        entry.version += 1

    def put_changes(self, run: str, uid: str | None, tally: ChangeTally) -> None:
        """A run's first entry has all that it changed outside calls."""
        if entry := self.entries.get(uid or run):
            entry.changed = tally
            entry.version += 1

    def put_undo(self, undo: UndoRecord) -> None:
        """It goes under its call, or else under the run's last entry."""
        own = (entry for entry in reversed(self.entries.values()) if entry.run == undo.run)
        if entry := self.entries.get(undo.call_uid or undo.from_call_uid or "") or next(own, None):
            entry.undos.append(undo)
            entry.version += 1

    def waiting(self) -> list[BoardEntry]:
        """The one that has waited longest comes first."""
        calls = [entry for entry in self.entries.values() if entry.waiting]
        return sorted([*calls, *self.asked], key=lambda entry: entry.time)

    def put_asked(self, actions: list[WaitingAction]) -> bool:
        """Whether anything has changed."""
        if actions == [entry.asked for entry in self.asked]:
            return False
        self.asked = [BoardEntry(each.id, each.run, each.since, asked=each) for each in actions]
        return True

    def _stretch(self, run: str | None, seq: int, time: str) -> BoardEntry:
        entry = self._outside.get(run)
        if entry is None or entry.key not in self.entries:
            entry = self._add(BoardEntry(f"outside {seq}", run, time))
            self._outside[run] = entry
        return entry

    def _add(self, entry: BoardEntry) -> BoardEntry:
        if len(self.entries) >= MAX_ENTRIES:
            self._forget()
        self.entries[entry.key] = entry
        return entry

    def _forget(self) -> None:
        """Drop a tenth, from the older half: quiet entries first, and never a waiting call."""
        others = [entry for entry in self.entries.values() if not entry.waiting]
        older = sorted(others[: len(others) // 2], key=lambda entry: entry.incident)
        for entry in older[: MAX_ENTRIES // 10]:
            del self.entries[entry.key]
        kept = {entry.run for entry in self.entries.values()}
        for run in [run for run in self.runs if run not in kept and self.runs[run].ended]:
            del self.runs[run]
            self._outside.pop(run, None)
