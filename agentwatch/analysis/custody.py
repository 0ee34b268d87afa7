"""Who made and used a file, followed through renames, hard links and copies.

The record holds opens, not bytes. So a copy is a call that read one file and wrote another, and
is said to be no more than that.
"""

import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from agentwatch.analysis.loading import is_loading
from agentwatch.records.event import Event
from agentwatch.records.run import Run
from agentwatch.records.values import Fields, clean
from agentwatch.store.query.reader import Reader
from agentwatch.store.query.selection import END

MAX_STEPS = 500
_MAX_FILES = 40  # followed for one chain
_FEW = 5  # a call or process that read no more files than this may have copied any of them
_CALL_EVENTS = 5000  # searched for what a call read and wrote


@dataclass
class CustodyStep:
    event: Event
    sources: list[str] = field(default_factory=list)  # the files that a write may have copied

    def to_json(self) -> Fields:
        return self.event.to_json() | ({"sources": self.sources} if self.sources else {})


@dataclass
class CustodyChain:
    path: str
    steps: list[CustodyStep] = field(default_factory=list)
    cut: bool = False  # there is more to it than the limits let in

    @property
    def seqs(self) -> set[int]:
        return {step.event.seq for step in self.steps}

    @property
    def has_breach(self) -> bool:
        return any(step.event.is_breach for step in self.steps)

    def include(self, event: Event) -> None:
        if event.seq not in self.seqs:
            bisect.insort(self.steps, CustodyStep(event), key=lambda step: step.event.seq)

    def to_json(self) -> Fields:
        steps = [step.to_json() for step in self.steps]
        return {"path": self.path, "steps": steps, "cut": self.cut}


def trace(reader: Reader, path: str, run: Run | None = None, at: int = END) -> CustodyChain:
    """The history of the file that last had this name, as of the seq `at`."""
    return _Tracer(reader, run).trace(clean(path), at)


class _Tracer:
    def __init__(self, reader: Reader, run: Run | None) -> None:
        self._reader = reader
        self._run = run.id if run else None
        self._first = run.begin_seq if run else 0
        self._last = (run and run.end_seq) or reader.head()
        self._steps: dict[int, CustodyStep] = {}
        self._followed: set[tuple[bool, str, int]] = set()
        self._cut = False

    def trace(self, path: str, at: int) -> CustodyChain:
        for event in self._touching(path, self._first, min(at, self._last), backwards=True):
            if event.took_effect or event.is_breach:
                # If this event took the name away, the file to follow is the one from just before.
                gone = _ends(event, path) and _name_before(path, event) is None
                self._forwards(*self._backwards(path, event.seq - 1 if gone else event.seq))
                break
        return CustodyChain(path, [self._steps[seq] for seq in sorted(self._steps)], self._cut)

    def _backwards(self, name: str, through: int) -> tuple[str, int]:
        """Note how the file was made. Returns its first name, and the seq before it had that."""
        if not self._enter(False, name, through):
            return name, through
        for event in self._touching(name, self._first, through, backwards=True, changes_only=True):
            if not event.took_effect:
                continue
            if earlier := _name_before(name, event):
                self._note(event)
                return self._backwards(earlier, event.seq - 1)
            if _ends(event, name):  # that was another file
                return name, event.seq
            if event.op == "write":
                sources = self._sources(event)
                if not self._note(event, sources):
                    return name, event.seq
                for path, source in sources.items():
                    self._note(source)
                    self._backwards(path, source.seq)
        return name, self._first

    def _forwards(self, name: str, after: int) -> None:
        if not self._enter(True, name, after):
            return
        for event in self._touching(name, after, self._last):
            if not event.took_effect:
                if event.is_breach and not self._note(event):
                    return
                continue
            if not self._note(event):
                return
            if later := _name_after(name, event):
                self._forwards(later, event.seq)
            if _ends(event, name) or _name_before(name, event):
                return
            if event.op == "read":
                self._copies(event)

    def _copies(self, read: Event) -> None:
        """Follow the files that may have been copied from the one that was read."""
        around = self._around(read)
        written = _first_by_path(event for event in around if event.op == "write")
        for path, write in islice(written.items(), _MAX_FILES):
            sources = self._sources(write, around)
            if read.path in sources:
                self._note(write, sources)
                self._forwards(path, write.seq)

    def _sources(self, write: Event, around: list[Event] | None = None) -> dict[str, Event]:
        """The reads that may have fed a write, by path. In `cat a > b` the write comes first.

        Those of the writing process are preferred. Of many files, only the labelled ones count.
        """
        around = self._around(write) if around is None else around
        reads = [event for event in around if event.op == "read" and event.path != write.path]
        own = [read for read in reads if read.pid == write.pid]
        labelled = _first_by_path(read for read in reads if read.labels)
        sources = _first_by_path(own or reads) | labelled
        if len(sources) > _FEW:
            sources = labelled
        self._cut |= len(sources) > _FEW
        return dict(islice(sources.items(), _FEW))

    def _around(self, event: Event) -> list[Event]:
        """What the event's call did; outside calls, what its process did at about that time."""
        if event.call_uid:
            events = partial(self._reader.events, call=event.call_uid)
        else:
            events = partial(self._reader.events, run=event.run, outside=True)
        near = [
            *events(through=event.seq, last=_CALL_EVENTS),
            *islice(events(after=event.seq), _CALL_EVENTS),
        ]
        return [
            e
            for e in near
            if (event.call_uid or e.pid == event.pid)
            and e.path
            and e.took_effect
            and not is_loading(e)
        ]

    def _enter(self, forwards: bool, name: str, seq: int) -> bool:
        """Whether to follow this name from here: not twice, and not beyond the limit."""
        if (forwards, name, seq) in self._followed:
            return False
        if len(self._followed) >= 2 * _MAX_FILES:
            self._cut = True
            return False
        self._followed.add((forwards, name, seq))
        return True

    def _note(self, event: Event, sources: Iterable[str] = ()) -> bool:
        """Add the event to the chain. False if the chain is full."""
        if event.seq not in self._steps and len(self._steps) >= MAX_STEPS:
            self._cut = True
            return False
        step = self._steps.setdefault(event.seq, CustodyStep(event))
        step.sources = list(sources) or step.sources
        return True

    def _touching(
        self,
        name: str,
        after: int,
        through: int,
        *,
        backwards: bool = False,
        changes_only: bool = False,
    ) -> Iterator[Event]:
        """The run's events that name the file, or that rename a folder above it."""
        events = self._reader.events_naming(
            name, after=after, through=through, backwards=backwards, changes_only=changes_only
        )
        return (event for event in events if self._run in (None, event.run))


def _first_by_path(events: Iterable[Event]) -> dict[str, Event]:
    """The first event on each path, with the most recently used path first."""
    return {event.path: event for event in reversed(list(events)) if event.path}


def _name_after(name: str, event: Event) -> str | None:
    """The file's new name, if the event renames or links it or a folder above it."""
    return _moved(name, event.path, event.new_path)


def _name_before(name: str, event: Event) -> str | None:
    """The file's old name, if it got `name` from this rename or link."""
    return _moved(name, event.new_path, event.path)


def _moved(name: str, here: str | None, there: str | None) -> str | None:
    if here and there and (name + "/").startswith(here + "/"):
        return there + name[len(here) :]
    return None


def _ends(event: Event, name: str) -> bool:
    """Whether the file loses this name."""
    if not event.took_effect:
        return False
    if event.op == "rename":
        return _name_after(name, event) is not None
    return event.op == "delete"
