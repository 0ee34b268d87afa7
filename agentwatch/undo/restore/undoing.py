"""Where an undo begins. Both functions take root, and raise AgentwatchError while the run lives."""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Iterator

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux.cgroups import Cgroup
from agentwatch.undo import net
from agentwatch.undo.accounts import undos
from agentwatch.undo.choice import WHOLE_RUN, Choice
from agentwatch.undo.history import RunHistory
from agentwatch.undo.keeping import notes, shelves
from agentwatch.undo.keeping.notes import UndoNote
from agentwatch.undo.keeping.shelves import Shelf
from agentwatch.undo.restore import rights
from agentwatch.undo.restore.applying import Restorer
from agentwatch.undo.restore.findings import Obstacle, UndoPreview, UndoResult
from agentwatch.undo.restore.ledger import UndoLedger
from agentwatch.undo.restore.planning import UndoPlan


def preview(history: RunHistory, choice: Choice = WHOLE_RUN) -> UndoPreview:
    """What `take_back` would do, with `force` if there are conflicts. It changes nothing."""
    _check_ready(history)
    with contextlib.closing(UndoPlan(history, choice)) as plan:
        return plan.preview


def take_back(history: RunHistory, choice: Choice = WHOLE_RUN, force: bool = False) -> UndoResult:
    """Looks at the disk afresh. Make a new `RunHistory` afterwards."""
    _check_ready(history)
    with shelves.locked(os.path.dirname(history.shelf.folder)):  # one undo at a time
        if history.notes != notes.read_all(history.layout, history.run.id):
            history = RunHistory(history.layout, history.reader, history.id)
        with contextlib.closing(UndoPlan(history, choice)) as plan:
            found = plan.preview
            if found.barriers or (found.conflicts and not force):
                return UndoResult(found, True, None, [])
            if not found.actions and not plan.interrupted:
                return UndoResult(found, False, None, [])
            return _carry_out(history, plan, choice, force)


def _check_ready(history: RunHistory) -> None:
    if not history.is_kept:
        raise AgentwatchError(f"run {history.run.id}: {history.why_not_kept}")
    own = Shelf(history.layout, history.run.id)
    if _has_processes(history) or (own.exists() and own.is_being_written()):
        raise AgentwatchError(
            f"run {history.run.id} is still running and could write there again; "
            f"wait for it, or end it with `agentwatch stop {history.run.id}`"
        )
    if not history.is_whole and history.shelf.read().steps != history.steps:
        raise AgentwatchError(f"run {history.run.id} has only just ended; try again")


def _has_processes(history: RunHistory) -> bool:
    try:
        with open(f"{history.layout.live}/{history.run.id}.json", "rb") as saved:
            return Cgroup(json.load(saved)["cgroup"]).populated()
    except (FileNotFoundError, ValueError):
        return False


def _carry_out(history: RunHistory, plan: UndoPlan, choice: Choice, force: bool) -> UndoResult:
    layout = history.layout
    note = plan.interrupted or UndoNote(notes.next_id(layout, history.run.id), "", [], 0, None, [])
    note, shelf = note._replace(of=plan.of, steps=plan.steps), Shelf(layout, note.id)
    with contextlib.ExitStack() as stack:
        restorer = None
        try:
            with _removed_on_failure(None if plan.interrupted else shelf):
                if not plan.interrupted:
                    shelf.create()
                    shelf.set_user(plan.user)
                ledger = stack.enter_context(contextlib.closing(UndoLedger(shelf, plan.done)))
                restorer = Restorer(plan.overlay, plan.reader, plan.difference, ledger)
                rights.as_user(plan.user, restorer.keep)
                shelf.absorb()
                notes.save(layout, note)
                warnings = plan.preview.warnings
                stack.enter_context(undos.on_record(history, note.id, choice, force, warnings))
        except OSError as error:
            path = os.fsdecode(restorer.at) if restorer and restorer.at else shelf.folder
            barrier = Obstacle(path, f"it could not be kept first: {error.strerror}")
            return UndoResult(plan.preview._replace(barriers=[barrier]), True, None, [])
        try:
            rights.as_user(plan.user, restorer.apply)
            remade = rights.as_user(plan.user, plan.remade)
            steps = shelf.read().steps
            finished = note._replace(made=len(steps), finished=time.time_ns(), remade=remade)
            notes.save(layout, finished)
        except OSError as error:
            raise AgentwatchError(
                f"the undo stopped at {os.fsdecode(restorer.at)}: {error.strerror}.\n"
                "Nothing is lost. Run it again to finish, or go back to how things were with "
                f"`agentwatch undo --run {note.id}`"
            ) from None
    changes = net.net_changes(steps).get(0, [])
    for change in changes:
        change.run = history.run.id
    return UndoResult(plan.preview, False, note.id, changes)


@contextlib.contextmanager
def _removed_on_failure(shelf: Shelf | None) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if shelf:
            shutil.rmtree(shelf.folder, ignore_errors=True)
        raise
