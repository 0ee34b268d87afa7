"""Works out all that an undo will do, and all that stands in its way, without changing anything."""

import os
from collections.abc import Iterable, Iterator

from agentwatch.core.errors import AgentwatchError
from agentwatch.policy.undo_rules import UndoRules
from agentwatch.records import outcomes, quoting
from agentwatch.undo.choice import Choice, Chosen
from agentwatch.undo.file_states import handle_of
from agentwatch.undo.history import RunHistory
from agentwatch.undo.keeping import notes, shelves
from agentwatch.undo.keeping.notes import UndoNote
from agentwatch.undo.keeping.shelves import Shelf
from agentwatch.undo.net import LOSSES
from agentwatch.undo.restore import barriers, ledger, rights
from agentwatch.undo.restore.contents import ContentsReader
from agentwatch.undo.restore.difference import DiskDifference
from agentwatch.undo.restore.findings import Obstacle, UndoPreview
from agentwatch.undo.restore.overlay import Overlay
from agentwatch.undo.restore.rewinding import FileId, Rewinder
from agentwatch.undo.steps import FileState, Loss, Step, StepKind

_HOSTS_NAMED = 5


class UndoPlan:
    """An undo that was interrupted is gone on with: its steps are rewound first, on the overlay,
    so that only what is still to be done differs from the disk."""

    def __init__(self, history: RunHistory, choice: Choice) -> None:
        self._history, self._chosen = history, Chosen(history, choice)
        self._rules = history.rules or UndoRules()
        self.user = history.shelf.user()
        self.interrupted = next((note for note in history.notes if not note.finished), None)
        self.done = self._steps_of(self.interrupted)
        self.of, self.steps = history.id, self._chosen.to_undo()
        if self.interrupted and self.interrupted.id == history.id:
            self.of, self.steps = self.interrupted.of, []
        self._unseen = {os.fsencode(path) for event in history.unseen for path in event.paths}
        self._losses = list(self._leave_unseen())
        self._names = {no: f"call {quoting.name(call.id)}" for no, call in history.calls.items()}
        warnings = list(self._warnings(choice))
        self._linked = self._linked_files()
        shelves.absorb_all(history.layout)  # so that a file which was moved there can be told
        self.overlay = Overlay()
        self.reader = ContentsReader(self.overlay, history.shelf)
        remade = notes.handles_of_remade(history.notes)
        self._rewinder = Rewinder(self.overlay, self.reader, remade, self._quiet_since())
        try:
            self.difference, self.preview = rights.as_user(self.user, lambda: self._make(warnings))
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise AgentwatchError(f"cannot look at the run's files: {error}") from None
            raise
        self.steps = [index for index in self.steps if index not in self.difference.left]

    def close(self) -> None:
        self.overlay.close()

    def remade(self) -> list[tuple[int, int, int, int, str]]:
        """Once the plan is carried out. Other steps know these files by their old numbers."""
        found = []
        for old, inode in self._rewinder.by_id.items():
            if old in self._linked and inode.is_file and inode.slots and not inode.found:
                with self.overlay.pinning(inode) as pin:
                    new = os.fstat(pin)
                    found.append((*old, new.st_dev, new.st_ino, handle_of(pin).hex()))
        return found

    def _linked_files(self) -> set[FileId]:
        history = self._history
        steps, own = history.steps, Shelf(history.layout, history.run.id)
        if history.is_undo and own.exists():
            steps = steps + own.read().steps
        states = (state for step in steps for state in (step.before, step.after))
        linked = {(state.device, state.inode) for state in states if state and state.links > 1}
        return linked | {(file[2], file[3]) for note in history.notes for file in note.remade}

    def _steps_of(self, note: UndoNote | None) -> list[Step]:
        return Shelf(self._history.layout, note.id).read().steps if note else []

    def _quiet_since(self) -> int:
        ended = os.stat(self._history.shelf.journal).st_mtime_ns
        return max([ended, *(note.finished or 0 for note in self._history.notes)])

    def _leave_unseen(self) -> Iterator[Obstacle]:
        if not self._unseen:
            return
        steps, chosen = self._history.steps, self._chosen
        left = set(chosen.concerning(self.steps, self._unseen.__contains__, folders=False))
        self.steps = [index for index in self.steps if index not in left]
        paths = {path for i in left for path in (steps[i].path, steps[i].other)} & self._unseen
        for event in filter(chosen.has_event, self._history.unseen):
            paths.update(filter(chosen.has_path, map(os.fsencode, event.paths)))
        yield from (Obstacle(os.fsdecode(path), LOSSES[Loss.UNSEEN]) for path in paths)

    def _make(self, warnings: list[str]) -> tuple[DiskDifference, UndoPreview]:
        if self.done:
            self.done[-1:] = ledger.as_it_went(self.done[-1], self.overlay, self.reader)
        for step in reversed(self.done):
            self._rewinder.revert(step)
        self._rewind()
        difference = DiskDifference(
            self._rewinder,
            lambda path: path in self._unseen or self._rules.skips(path),
            self._rules._replace(skip=()).skips,
        )
        kept_in = self._history.shelf.folder
        return difference, UndoPreview(
            difference.actions(),
            _one_a_path(difference.conflicts),
            _one_a_path(barriers.find(self.overlay, difference, self._rules.max_size, kept_in)),
            _one_a_path(difference.losses + self._losses),
            warnings,
        )

    def _rewind(self) -> None:
        history, rewinder, chosen = self._history, self._rewinder, set(self.steps)
        rewinder.put_back = dict(self._put_back())
        for index in reversed(range(min(chosen, default=len(history.steps)), len(history.steps))):
            step = history.steps[index]
            if index in chosen:
                if others := self._chosen.others_in(step):
                    reason = f"{self._name(others[0])} wrote to it at the same time"
                    rewinder.conflicts.append(Obstacle(os.fsdecode(step.path), reason))
                rewinder.revert(step, index)
            elif index not in history.undone:
                rewinder.pass_over(step, self._name(max(step.calls, default=0)))

    def _put_back(self) -> Iterator[tuple[int, FileState]]:
        """Each deletion of a name of a file whose last writes before it have been undone."""
        history, states = self._history, dict[FileId, FileState]()
        for index, step in enumerate(history.steps if history.undone else ()):
            if not (state := step.before or step.after):
                continue
            file = state.device, state.inode
            is_write = step.kind in (StepKind.WRITE, StepKind.APPEND)
            if is_write and index in history.undone:
                states.setdefault(file, state)
            elif is_write or step.kind is StepKind.CREATE:
                states.pop(file, None)
            elif step.kind is StepKind.DELETE and file in states:
                yield index, states[file]

    def _name(self, call: int) -> str:
        return self._names.get(call, "the undo" if self._history.is_undo else "the agent")

    def _warnings(self, choice: Choice) -> Iterator[str]:
        history = self._history
        if history.is_undo:
            return
        if not history.is_whole:
            yield "the run's journal breaks off, so its last changes may not be known"
        if history.run.lost:
            yield f"the run lost {history.run.lost} events, so not all that it did is known"
        if history.run.lost_unknown:
            yield "the run may have lost events, so not all that it did is known"
        events = history.reader.events(run=history.run.id, ops=("connect",))
        reached = {
            quoting.clipped(outcomes.short_target(event), 200)
            for event in (() if choice.paths else events)
            if event.took_effect and self._chosen.has_event(event)
        }
        if reached:
            named, more = sorted(reached)[:_HOSTS_NAMED], len(reached) - _HOSTS_NAMED
            listed = ", ".join(named) + (f" and {more} more" if more > 0 else "")
            yield f"network requests cannot be taken back: it connected to {listed}"


def _one_a_path(obstacles: Iterable[Obstacle]) -> list[Obstacle]:
    first: dict[str, Obstacle] = {}
    for obstacle in obstacles:
        first.setdefault(obstacle.path, obstacle)
    return sorted(first.values())
