"""All that is known of one run's changes, or one undo's: the steps, and what the record adds."""

import dataclasses
import os
from functools import cached_property
from pathlib import PurePath

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.policy.judge.redact import Redactor, is_masked
from agentwatch.policy.undo_rules import UndoRules
from agentwatch.records.call import Call
from agentwatch.records.event import Event, Op
from agentwatch.store.query.reader import Reader
from agentwatch.undo.keeping import notes
from agentwatch.undo.keeping.shelves import Shelf
from agentwatch.undo.steps import Step

_CHANGING: tuple[Op, ...] = ("write", "delete", "rename", "link", "mkdir", "attr")


class RunHistory:
    """As it is when this is made. It takes root to read, and uses `reader` only on this thread.

    `name` is what `--run` takes, or an undo's id. With none it is the run of `call`, or the last.
    """

    def __init__(
        self, layout: Layout, reader: Reader, name: str | None = None, call: str | None = None
    ) -> None:
        self.layout, self.reader = layout, reader
        if name is None and call is not None:
            name = next((each.run for each in reader.calls(call=call, last=1)), None)
        undone_run = notes.run_of(name or "")
        self.run = reader.find_run(undone_run or name or "last")
        self.id = name if name and undone_run else self.run.id
        self.is_undo = self.id != self.run.id
        self.shelf = Shelf(layout, self.id)
        self.notes = notes.read_all(layout, self.run.id)
        if self.is_undo and self.id not in (note.id for note in self.notes):
            raise AgentwatchError(f"there is no undo {name!r}, or what it kept has expired")
        self.is_kept = self.shelf.exists()
        self.steps: list[Step] = []
        self.is_whole = True  # if not, the warden is still at work, or was killed
        if self.is_kept:
            self.steps, ended = self.shelf.read()
            self.is_whole = ended or self.is_undo
        self.undone = notes.undone_steps(self.notes, self.id)
        if is_masked(self.run.cwd):
            self.run = dataclasses.replace(self.run, cwd=self._unmasked(self.run.cwd))

    def _unmasked(self, path: str) -> str:
        """The record's paths may be masked. The steps have them as they were."""
        return self._exact_paths.get(path, path) if is_masked(path) else path

    @cached_property
    def _exact_paths(self) -> dict[str, str]:
        redact = Redactor((self.reader.bound(self.run.id) or {}).get("redact", ()))
        paths = {os.fsdecode(step.path) for step in self.steps}
        named = {
            str(each)
            for path in redact.suspects(list(paths))
            for each in (path, *PurePath(path).parents)
        }
        return {redact.path(path): path for path in sorted(named)}

    def _with_exact_paths(self, event: Event) -> Event:
        path, new_path = (each and self._unmasked(each) for each in (event.path, event.new_path))
        return dataclasses.replace(event, path=path, new_path=new_path)

    @cached_property
    def rules(self) -> UndoRules | None:
        """None if the policy turned undo off."""
        stored = (self.reader.bound(self.run.id) or {}).get("undo")
        return UndoRules.from_json(stored) if stored else None

    @property
    def why_not_kept(self) -> str:
        if self.run.attached:
            return "the run was attached, so it had no warden to keep anything"
        if self.rules is None:
            return "the run's policy has undo off, so nothing was kept"
        return "nothing of this run is kept: it has expired, was pruned, or had no warden"

    @cached_property
    def calls(self) -> dict[int, Call]:
        """By the numbers that steps give them, in the order in which they began."""
        calls = () if self.is_undo else self.reader.calls(run=self.run.id)
        return {
            number: call
            for call in calls
            for number in self.reader.selection(call=call.uid).calls or ()
        }

    @cached_property
    def unseen(self) -> list[Event]:
        """The changes that the kernel recorded and that no step tells of."""
        if self.is_undo:
            return []
        events = self.reader.events(run=self.run.id, ops=_CHANGING)
        if self.is_kept:
            return [self._with_exact_paths(event.exact()) for event in events if event.unseen]
        skips = (self.rules or UndoRules(scratch=("/dev", "/proc", "/sys"))).skips
        return [
            event.exact()
            for event in events
            if event.took_effect
            and any(path[:1] == "/" and not skips(os.fsencode(path)) for path in event.paths)
        ]
