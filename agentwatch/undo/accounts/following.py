"""Reads a journal while it grows, and gives each call's changes once, also across restarts."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from agentwatch.policy.judge.redact import Redactor
from agentwatch.records import times
from agentwatch.records.change import FileChange
from agentwatch.records.values import Fields
from agentwatch.undo import net
from agentwatch.undo.keeping import journal
from agentwatch.undo.keeping.shelves import Shelf
from agentwatch.undo.steps import Step, StepKind

_READ_AT_ONCE = 1 << 20  # more than any one step takes
_MOST_WAITING = 100_000  # steps; then calls are summed up in parts, to bound the memory
_UNFINISHED = (*journal.OPENS, StepKind.END)


class ChangesOfCall(NamedTuple):
    call: int
    part: int  # they sum up the call's steps from its previous part to this place in the journal
    changes: list[FileChange]


@dataclass
class _Stored:
    """A call's last part in the store, which a crash may have cut short."""

    start: int
    end: int
    count: int
    steps: list[Step] = field(default_factory=list)


@dataclass
class _Waiting:
    since: float = field(default_factory=time.monotonic)
    steps: list[Step] = field(default_factory=list)


class StepFollower:
    """`stored` is what `change_totals.parts` gives. After an error, make a new one."""

    def __init__(self, shelf: Shelf, stored: Iterable[tuple[int, int, int]] = ()) -> None:
        self._shelf = shelf
        self.position = len(journal.MAGIC)
        self._ended = False
        self._seen = 0
        self._hashes: dict[int, str] = {}
        self._waiting: dict[int, _Waiting] = {}
        self._stored: dict[int, _Stored] = {}
        self._writing: dict[tuple[int, int], tuple[int, ...]] = {}  # the calls of each open span
        for call, part, count in stored:
            earlier = self._stored.get(call)
            self._stored[call] = _Stored(earlier.end if earlier else 0, part, count)

    @property
    def waiting(self) -> int:
        """Steps that have been read, and not given."""
        return sum(len(each.steps) for each in list(self._waiting.values()))

    def follow(self, is_due: Callable[[int, float], bool]) -> Iterator[ChangesOfCall]:
        """`is_due` takes a call's number, and for how many seconds its steps have waited."""
        yield from self._read()
        now, writing = time.monotonic(), set().union(*self._writing.values()) - {0}
        due = [no for no, each in self._waiting.items() if is_due(no, now - each.since)]
        yield from self._give([no for no in due if no not in writing])

    def finish(self) -> Iterator[ChangesOfCall]:
        """All the rest, once nothing writes to the journal."""
        yield from self._read()
        if not self._ended:  # its writer was killed, perhaps with files open
            self.position += 1
            for step in journal.read(self._shelf.journal).steps[self._seen :]:
                self._add(step)
            yield from self._give_again()
        yield from self._give(list(self._waiting))

    def _read(self) -> Iterator[ChangesOfCall]:
        start = None
        while start != self.position:
            start = self.position
            with open(self._shelf.journal, "rb") as file:
                file.seek(start)
                data = file.read(_READ_AT_ONCE)
            for step, end in journal.unpack(data):
                self.position = start + end
                self._ended |= step.kind is StepKind.END
                if step.before and step.kind in journal.OPENS:
                    self._writing[step.before.device, step.before.inode] = step.calls
                elif step.before and step.kind in journal.OPENS.values():
                    self._writing.pop((step.before.device, step.before.inode), None)
                if step.kind not in _UNFINISHED and not journal.changes_nothing(step):
                    self._seen += 1
                    self._add(step)
            yield from self._give_again()
            if self.waiting > _MOST_WAITING:
                yield from self._give(list(self._waiting))

    def _add(self, step: Step) -> None:
        for call in step.calls or (0,):
            stored = self._stored.get(call)
            if not stored or self.position > stored.end:
                self._waiting.setdefault(call, _Waiting()).steps.append(step)
            elif self.position > stored.start:
                stored.steps.append(step)

    def _give_again(self) -> Iterator[ChangesOfCall]:
        for call in [no for no, stored in self._stored.items() if stored.end <= self.position]:
            stored = self._stored.pop(call)
            if missing := self._summed(stored.steps)[stored.count :]:
                yield ChangesOfCall(call, stored.end, missing)

    def _give(self, calls: list[int]) -> Iterator[ChangesOfCall]:
        for call in calls:
            if changes := self._summed(self._waiting.pop(call).steps):
                yield ChangesOfCall(call, self.position, changes)

    def _summed(self, steps: list[Step]) -> list[FileChange]:
        for index, step in enumerate(steps):
            if step.before and step.before.moved:
                if step.before.moved not in self._hashes:
                    self._hashes = self._shelf.absorb()
                before = step.before._replace(sha256=self._hashes.get(step.before.moved))
                steps[index] = step._replace(before=before)
        return list(itertools.chain.from_iterable(map(net.changes_of, net.differences(steps))))


def for_the_chain(change: FileChange, redact: Redactor) -> Fields:
    """Its exact paths stay on the shelf."""
    fields = change.exact().to_json()
    for name in ("run", "call", "call_uid", "tool", "undone"):
        fields.pop(name, None)
    for name in fields.keys() & {"path", "new_path"}:
        fields[name] = redact.path(fields[name])
    return fields | {"time": times.parse(change.time)}
