"""Who made and used a file, followed through renames, hard links, copies and connections.

The record holds opens, not contents. So a copy is a call that read one file and wrote another, and
is said to be no more than that. The same goes for a call that read a file and then sent data.
"""

import bisect
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from agentwatch.analysis.carriers import Carrier, Carriers, are_kin, is_shell
from agentwatch.analysis.loading import is_loading
from agentwatch.core.paths import beneath
from agentwatch.policy.matching import patterns
from agentwatch.records.event import Event
from agentwatch.records.run import Run
from agentwatch.records.values import Fields, clean
from agentwatch.store.query.path_pattern import PathPattern
from agentwatch.store.query.reader import Reader
from agentwatch.store.query.selection import END

MAX_STEPS = 500
_MAX_FILES = 40  # followed for one chain
_FEW = 5  # a call or process that read no more files than this may have copied any of them
_CALL_EVENTS = 5000  # searched for what a call read and wrote
_ARCHIVERS = ("tar", "bsdtar", "zip", "7z", "7za", "7zz", "cpio", "jar")
# Programs read these as they start.
_SETTINGS = ("/proc/filesystems", "/proc/mounts", "/sys/", "/etc/ssl/openssl.cnf", "/etc/gnutls/")
_READS_FOLLOWED = 200  # of those in a folder, to their copies


@dataclass
class CustodyStep:
    event: Event
    sources: list[str] = field(default_factory=list)  # the files that a write may have copied
    carrier: Carrier | None = None  # of a connection, whose `sources` it may have carried
    after: int = 0  # the seq of a read that it follows, although it was opened before

    @property
    def place(self) -> tuple[int, bool]:
        return max(self.event.seq, self.after), self.after > self.event.seq

    def to_json(self) -> Fields:
        data = self.event.to_json() | ({"sources": self.sources} if self.sources else {})
        if sent := self.carrier:
            data |= {"bytes_sent": sent.bytes_sent, "bytes_received": sent.bytes_received}
            data |= {"peer": sent.peer} if sent.peer else {}
        return data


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
            bisect.insort(self.steps, CustodyStep(event), key=lambda step: step.place)

    def to_json(self) -> Fields:
        steps = [step.to_json() for step in self.steps]
        return {"path": self.path, "steps": steps, "cut": self.cut}


def trace(reader: Reader, path: str, run: Run | None = None, at: int = END) -> CustodyChain:
    """The history of the file that last had this name, as of the seq `at`."""
    return _Tracer(reader, run).trace(clean(path), at)


def trace_folder(reader: Reader, path: str, run: Run | None = None) -> CustodyChain:
    """What was done to all that is in a folder, and where it went. Empty if it held nothing."""
    return _Tracer(reader, run).trace_folder(path)


class _Tracer:
    def __init__(self, reader: Reader, run: Run | None) -> None:
        self._reader = reader
        self._run = run.id if run else None
        self._first = run.begin_seq if run else 0
        self._last = (run and run.end_seq) or reader.head()
        self._steps: dict[int, CustodyStep] = {}
        self._followed: set[tuple[bool, str, int]] = set()
        self._cut = False
        self._carriers = Carriers(reader)
        self._near: tuple[str | None, list[Event]] = None, []  # all that one call did

    def trace(self, path: str, at: int) -> CustodyChain:
        for event in self._touching(path, self._first, min(at, self._last), backwards=True):
            if event.took_effect or event.is_breach:
                # If this event took the name away, the file to follow is the one from just before.
                gone = _ends(event, path) and _name_before(path, event) is None
                self._forwards(*self._backwards(path, event.seq - 1 if gone else event.seq))
                break
        return self._chain(path)

    def trace_folder(self, path: str) -> CustodyChain:
        """Where not all fits, what was sent comes first, then breaches, then the newest events."""
        folder, pattern = clean(path), PathPattern(patterns.escape(path))
        breaches, others = deque[Event](maxlen=MAX_STEPS // 2), deque[Event](maxlen=MAX_STEPS // 2)
        leads: dict[tuple[object, ...], Event] = {}  # a call's first use of each file
        count, has_files = 0, False
        for event in self._reader.events(run=self._run, pattern=pattern, through=self._last):
            if not (event.took_effect or event.is_breach):
                continue
            count += 1
            has_files |= any(each != folder and beneath(each, folder) for each in event.paths)
            (breaches if event.is_breach else others).append(event)
            if not event.took_effect or is_loading(event):
                continue
            if event.op == "read" and len(self._steps) < MAX_STEPS // 4:
                self._sends(event)
            if event.op in ("read", "write") or event.new_path:
                leads.setdefault((event.call_uid or event.pid, event.op, event.paths), event)
                if len(leads) > _READS_FOLLOWED:
                    self._cut = bool(leads.pop(next(iter(leads))))
        if not has_files:
            return CustodyChain(folder)
        for event in breaches:
            self._note(event)
        for event in leads.values():
            self._beyond(folder, event)
        for event in reversed(others):
            self._note(event)
        self._cut |= count > len(breaches) + len(others)
        return self._chain(folder)

    def _beyond(self, folder: str, event: Event) -> None:
        """Follow what an event takes out of the folder, or brings into it."""
        if event.op == "read":
            self._copies(event)
        elif event.op == "write":
            sources = self._sources(event)
            for path, source in sources.items() if self._note(event, sources) else ():
                if not beneath(path, folder):
                    self._note(source)
        elif event.new_path and not beneath(event.new_path, folder):
            self._forwards(event.new_path, event.seq)
        elif event.path and not beneath(event.path, folder):
            self._backwards(event.path, event.seq - 1)

    def _chain(self, path: str) -> CustodyChain:
        steps = sorted(self._steps.values(), key=lambda step: step.place)
        return CustodyChain(path, steps, self._cut)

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
                self._sends(event)
                self._copies(event)

    def _sends(self, read: Event) -> None:
        for carrier in self._carriers.after(read):
            if not (self._note(read) and self._note(carrier.event)):
                return
            step = self._steps[carrier.event.seq]
            step.carrier, step.after = carrier, max(step.after, read.seq)
            if read.path and read.path not in step.sources and len(step.sources) < _FEW:
                step.sources.append(read.path)

    def _copies(self, read: Event) -> None:
        """Follow the files that may have been copied from the one that was read."""
        around = self._around(read)
        written = _first_by_path(event for event in around if event.op == "write")
        likeliest = sorted(written.items(), key=lambda each: not _is_plainly_copied(read, each[1]))
        for path, write in likeliest[:_MAX_FILES]:
            sources = self._sources(write, around)
            if read.path and _is_plainly_copied(read, write):
                sources.setdefault(read.path, read)
            if read.path in sources:
                self._note(read)
                self._note(write, sources)
                self._forwards(path, write.seq)

    def _sources(self, write: Event, around: list[Event] | None = None) -> dict[str, Event]:
        """The reads that may have fed a write, by path. In `cat a > b` the write comes first.

        Those of the writing process are preferred. Of many files, only the likeliest count.
        """
        around = self._around(write) if around is None else around
        reads = [
            event
            for event in around
            if event.op == "read" and event.path != write.path and not _is_setting(event)
        ]
        child = _redirected(write, around)
        own = [read for read in reads if read.pid in (write.pid, child)]
        labelled = _first_by_path(read for read in reads if read.labels)
        sources = _first_by_path(own or reads) | labelled
        if len(sources) > _FEW:
            sources = labelled | _first_by_path(r for r in reads if _is_plainly_copied(r, write))
        self._cut |= len(sources) > _FEW
        return dict(islice(sources.items(), _FEW))

    def _around(self, event: Event) -> list[Event]:
        """What the event's call did; outside calls, what its process did at about that time."""
        if event.call_uid and event.call_uid == self._near[0]:
            return self._near[1]
        if event.call_uid:
            events = partial(self._reader.events, call=event.call_uid)
        else:
            events = partial(self._reader.events, run=event.run, outside=True)
        near = [
            *events(through=event.seq, last=_CALL_EVENTS),
            *islice(events(after=event.seq), _CALL_EVENTS),
        ]
        found = [
            e
            for e in near
            if (event.call_uid or are_kin(e, event))
            and e.path
            and e.took_effect
            and not is_loading(e)
        ]
        if len(near) < _CALL_EVENTS:
            self._near = event.call_uid, found
        return found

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


def _is_setting(read: Event) -> bool:
    return not read.labels and (read.path or "").startswith(_SETTINGS)


def _redirected(write: Event, around: list[Event]) -> int | None:
    """The program for whose output a shell may have opened the file: the next that it starts."""
    started = (e for e in around if e.op == "exec" and e.seq > write.seq and e.ppid == write.pid)
    return next((event.pid for event in started), None) if is_shell(write) else None


def _is_plainly_copied(read: Event, write: Event) -> bool:
    """However many files were read: `cp -r` keeps their names, and an archive holds them all."""
    if read.path == write.path or read.pid not in (write.pid, write.ppid):
        return False
    if _name(read.program) in _ARCHIVERS:
        return True
    return read.pid == write.pid and read.seq < write.seq and _name(read.path) == _name(write.path)


def _name(path: str | None) -> str:
    return (path or "").rpartition("/")[2]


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
