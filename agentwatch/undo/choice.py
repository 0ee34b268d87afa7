"""Which of a run's steps a person means: by call, from a call on, or by path."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from agentwatch.core.errors import AgentwatchError
from agentwatch.records import times
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.undo.history import RunHistory
from agentwatch.undo.steps import Step, StepKind
from agentwatch.undo.tracking import NameTracker, TrackedName, path_of


class Choice(NamedTuple):
    """With nothing given it is the whole run."""

    call: str | None = None  # an id or a uid. The calls that it opened come with it.
    since: str | None = None  # this call, and all that came after it
    paths: tuple[str, ...] = ()  # absolute, with no symlinks; each with all beneath it
    only: str | None = None  # a call's uid, without the calls that it opened; "" for outside calls


WHOLE_RUN = Choice()


class Chosen:
    """A choice, applied to one history."""

    def __init__(self, history: RunHistory, choice: Choice) -> None:
        self._history = history
        self._paths = [os.fsencode(path).rstrip(b"/") for path in choice.paths]
        self._numbers = {call.uid: number for number, call in history.calls.items()}
        self._calls: set[int] | None = None
        self._from_time: int | None = None
        self._over_by_then = {0}
        if choice.only is not None:
            self._calls = {self._numbers[choice.only] if choice.only else 0}
        elif choice.call is not None:
            self._calls = self._with_inner(self.find(choice.call))
        elif choice.since is not None:
            first, calls = self.find(choice.since), history.calls.items()
            self._calls = {no for no, call in calls if call.begin_seq >= first.begin_seq}
            # What went on outside calls counts by its time, as does what an old call left running.
            self._from_time = times.parse(first.started)
            self._over_by_then |= {
                no for no, call in calls if call.ended and call.ended <= first.started
            }

    def has_call(self, number: int, time: int) -> bool:
        if self._calls is None or number in self._calls:
            return True
        return (
            self._from_time is not None
            and time >= self._from_time
            and (number in self._over_by_then)
        )

    def has_path(self, path: bytes) -> bool:
        return not self._paths or any(
            path == top or path.startswith(top + b"/") for top in self._paths
        )

    def has_event(self, event: Event) -> bool:
        return self.has_call(self._numbers.get(event.call_uid or "", 0), times.parse(event.time))

    def others_in(self, step: Step) -> list[int]:
        """The calls that share this step and are not chosen."""
        return [number for number in step.calls or (0,) if not self.has_call(number, step.time)]

    def of_calls(self) -> list[int]:
        """The places of the chosen calls' steps, whatever their paths."""
        return [
            index
            for index, step in enumerate(self._history.steps)
            if any(self.has_call(number, step.time) for number in step.calls or (0,))
        ]

    def to_undo(self) -> list[int]:
        """The places of the steps that have to be taken back."""
        live = [index for index in self.of_calls() if index not in self._history.undone]
        return self.concerning(live, self.has_path, folders=True) if self._paths else live

    def concerning(
        self, among: list[int], matches: Callable[[bytes], bool], *, folders: bool
    ) -> list[int]:
        """Those steps that made these paths what they are, under whatever name.

        `folders`: also those that deleted the folders in which they lay.
        """
        steps, tracker = [self._history.steps[index] for index in among], NameTracker()
        names = [tracker.follow(step) for step in steps]
        wanted = {name for name in tracker.names if any(map(matches, _paths_of(name)))}
        wanted |= set(_bound_up_with(wanted, zip(steps, names, strict=True)))
        if folders:
            wanted |= {folder for name in wanted for folder in _deleted_above(name)}
        found = {id(step) for name in wanted for step in name.steps}
        for name in wanted:
            # Taking back one more link to an old file must leave that file's contents alone.
            if name.file and (name.home or _is_new(name)):
                found.update(map(id, name.file.steps))
        return [index for index, step in zip(among, steps, strict=True) if id(step) in found]

    def find(self, name: str) -> Call:
        history = self._history
        calls = {call.uid: call for call in history.calls.values()}
        found = [call for call in calls.values() if name in (call.id, call.exact().id)]
        if name in calls:
            return calls[name]
        if len(found) > 1:
            uids = ", ".join(call.uid for call in found[:5]) + (", ..." if len(found) > 5 else "")
            raise AgentwatchError(f"{len(found)} calls have the id {name!r}; give a uid: {uids}")
        if not found:
            raise AgentwatchError(f"{history.id} has no call {name!r}; see `agentwatch calls`")
        return found[0]

    def _with_inner(self, outer: Call) -> set[int]:
        uids = {outer.uid}
        for call in self._history.calls.values():
            if call.parent in uids:
                uids.add(call.uid)
        return {number for number, call in self._history.calls.items() if call.uid in uids}


def _paths_of(name: TrackedName) -> Iterator[bytes]:
    yield name.path
    if name.origin is not None:
        yield name.origin
        yield path_of(name.home)


def _is_new(name: TrackedName) -> bool:
    return name.file is not None and not any(each.home for each in name.file.names)


def _bound_up_with(
    wanted: set[TrackedName], followed: Iterable[tuple[Step, TrackedName]]
) -> Iterator[TrackedName]:
    """What their renames replaced, and the names under which their files were made."""
    deleted: dict[bytes, TrackedName] = {}
    for step, name in followed:
        if step.kind is StepKind.RENAME and name in wanted and step.other in deleted:
            yield deleted[step.other]
        deleted = {step.path: name} if step.kind is StepKind.DELETE else {}
    for name in wanted:
        if name.file and _is_new(name):
            yield from (each for each in name.file.names if not each.alive)


def _deleted_above(name: TrackedName) -> Iterator[TrackedName]:
    place = name.home
    while place:
        folder = place[0]
        if not folder.alive:
            yield folder
        place = folder.home
