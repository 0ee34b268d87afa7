"""What the screen knows: the latest runs and calls, and what each did."""

from dataclasses import dataclass, field

from agentwatch.analysis.activity import Activity
from agentwatch.records.values import Fields
from agentwatch.ui import words
from agentwatch.ui.feeds.steps import Step

MAX_ENTRIES = 400
_ACTIONS = 100  # of each kind in one entry


@dataclass(eq=False)
class BoardEntry:
    """A call, or a stretch between two calls in which the run acted outside any."""

    key: str
    run: str | None
    time: str
    call: Fields | None = None
    depth: int = 0
    activity: Activity = field(default_factory=lambda: Activity(_ACTIONS))
    unloaded: int = 0  # events that were never read
    version: int = 0

    @property
    def waiting(self) -> bool:
        return bool(self.call and self.call["pending"])

    @property
    def incident(self) -> bool:
        return bool(
            self.activity.breaches.total or (self.call and self.call["decision"] == "block")
        )


class Board:
    def __init__(self) -> None:
        self.runs: dict[str, Fields] = {}
        self.entries: dict[str, BoardEntry] = {}
        self.breaches = 0
        self._outside: dict[str | None, BoardEntry] = {}

    def knows(self, step: Step) -> bool:
        """Whether the call of an event is here. If not, apply that first."""
        uid = step.record["call_uid"] if step.kind == "event" else None
        return uid is None or uid in self.entries

    def apply(self, step: Step) -> None:
        time, kind, record = step
        if kind == "event":
            entry = self.entries.get(record["call_uid"]) or self._stretch(record)
            entry.activity.add(record)
            entry.version += 1
            self.breaches += record["verdict"] == "breach"
        elif kind in ("run_start", "run_end"):
            if record["id"] not in self.runs:
                self._outside[record["id"]] = self._add(
                    BoardEntry(record["id"], record["id"], time)
                )
            self.runs[record["id"]] = record
        else:
            self.put_call(record)

    def put_call(self, call: Fields) -> None:
        call = words.under(self.runs.get(call["run"]), call)
        entry = self.entries.get(call["uid"])
        if entry is None:
            parent = self.entries.get(call["parent"])
            depth = min(parent.depth + 1, 4) if parent else 0
            entry = self._add(BoardEntry(call["uid"], call["run"], call["started"], call, depth))
            self._outside.pop(call["run"], None)
        entry.call = call
        entry.version += 1

    def waiting(self) -> list[BoardEntry]:
        return [entry for entry in self.entries.values() if entry.waiting]

    def _stretch(self, event: Fields) -> BoardEntry:
        entry = self._outside.get(event["run"])
        if entry is None or entry.key not in self.entries:
            entry = self._add(BoardEntry(f"outside {event['seq']}", event["run"], event["time"]))
            self._outside[event["run"]] = entry
        return entry

    def _add(self, entry: BoardEntry) -> BoardEntry:
        if len(self.entries) >= MAX_ENTRIES:
            self._forget()
        self.entries[entry.key] = entry
        return entry

    def _forget(self) -> None:
        """Drop a tenth, from the older half: quiet entries first, waiting calls last."""
        older = list(self.entries.values())[: MAX_ENTRIES // 2]
        older.sort(key=lambda entry: (entry.waiting, entry.incident))
        for entry in older[: MAX_ENTRIES // 10]:
            del self.entries[entry.key]
        kept = {entry.run for entry in self.entries.values()}
        for run in [run for run in self.runs if run not in kept and self.runs[run]["ended"]]:
            del self.runs[run]
            self._outside.pop(run, None)
