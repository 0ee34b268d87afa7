"""Folds the events of one call into what it did, in bounded memory."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from agentwatch.analysis import first_uses
from agentwatch.analysis.loading import is_loading
from agentwatch.records.event import Event
from agentwatch.records.values import Fields

_NETWORK = ("connect", "listen", "resolve", "http")
_what = attrgetter(
    *("op", "syscall", "outcome", "prevented", "approver", "path", "new_path", "host", "address"),
    *("port", "method", "url", "status", "secret", "withheld"),
)


@dataclass(slots=True)
class FoldedEvent:
    """One thing done, however often. `event` is the first time."""

    event: Event
    count: int

    def to_json(self) -> Fields:
        data = self.event.to_json()
        data["count"] = self.count
        return data


@dataclass(slots=True)
class Process:
    pid: int
    ppid: int
    first: Event
    last: Event
    started: Event | None = None  # its latest exec
    exit: Event | None = None
    breaches: int = 0


def foremost(actions: list[FoldedEvent], room: int) -> list[FoldedEvent]:
    """Those to show if not all fit: programs and hosts, then changes, reads and failures."""

    def rank(action: FoldedEvent) -> tuple[bool, ...]:
        event = action.event
        is_minor, is_usual = event.op not in ("exec", *_NETWORK), not first_uses.note(event)
        return not event.took_effect, is_minor, is_usual, event.op == "read"

    return sorted(sorted(actions, key=rank)[:room], key=lambda action: action.event.seq)


class Actions:
    """Distinct actions in order of first appearance. Those beyond `limit` are only counted."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._seen: dict[Hashable, FoldedEvent] = {}
        self.total = 0  # events, as `agentwatch events` would list them
        self.omitted = 0

    def add(self, event: Event) -> None:
        count = event.count
        self.total += 1
        key = _what(event), tuple(event.argv or ()), tuple(event.labels or ())
        if seen := self._seen.get(key):
            seen.count += count
        elif len(self._seen) < self._limit:
            self._seen[key] = FoldedEvent(event, count)
        else:
            self.omitted += 1

    def __iter__(self) -> Iterator[FoldedEvent]:
        return iter(self._seen.values())

    def __len__(self) -> int:
        return len(self._seen)


class Activity:
    """Each kind has room of its own, so a flood of reads cannot crowd out a breach or a host."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.breaches = Actions(limit)
        self.programs = Actions(limit)
        self.hosts = Actions(limit)
        self.requests = Actions(limit)
        self.changes = Actions(limit)
        self.reads = Actions(limit)
        self.loading = Actions(limit)
        self.processes: dict[int, Process] = {}
        self.crowded = False  # there were more processes than `limit`
        self.prevented = 0
        self.not_prevented = 0

    def add(self, event: Event) -> None:
        self._track(event)
        if event.is_breach:
            self.breaches.add(event)
            if event.prevented:
                self.prevented += 1
            elif event.took_effect:
                self.not_prevented += 1
        elif event.op != "exit":
            self._kind(event).add(event)

    def allowed(self) -> list[FoldedEvent]:
        """All but breaches and loading, in order."""
        actions = [*self.programs, *self.hosts, *self.requests, *self.changes, *self.reads]
        return sorted(actions, key=lambda action: action.event.seq)

    @property
    def omitted(self) -> int:
        kinds = (self.breaches, self.programs, self.hosts, self.requests, self.changes, self.reads)
        return sum(kind.omitted for kind in kinds)

    def _kind(self, event: Event) -> Actions:
        if is_loading(event):
            return self.loading
        if event.op in _NETWORK:
            return self.requests if event.op == "http" else self.hosts
        if event.op in ("read", "syscall"):
            return self.reads
        return self.programs if event.op == "exec" else self.changes

    def _make_room(self) -> bool:
        """When full, forget the oldest process that ended with no breach, to track a new one."""
        if len(self.processes) < self._limit:
            return True
        self.crowded = True
        for pid, process in self.processes.items():
            if process.exit and not process.breaches:
                del self.processes[pid]
                return True
        return False

    def _track(self, event: Event) -> None:
        process = self.processes.get(event.pid)
        if process is None:
            if not event.pid or not self._make_room():
                return
            process = Process(event.pid, event.ppid, event, event)
            self.processes[process.pid] = process
        process.last = event
        if event.is_breach:
            process.breaches += 1
        if event.op == "exit":
            process.exit = event
        elif event.op == "exec" and event.outcome in ("ok", "killed"):
            process.started = event
