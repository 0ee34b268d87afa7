"""Puts each undo in the chain, and seals its shelf. If the undo cannot, the next daemon does.

shelves/ID/request    its record, from before its first change until the chain has it
"""

import contextlib
import json
import os
import pwd
import time
from collections.abc import Iterator

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.policy.bound import Bound
from agentwatch.policy.judge.redact import Redactor
from agentwatch.policy.undo_rules import UndoRules
from agentwatch.records import times
from agentwatch.records.undo import UndoRecord
from agentwatch.store import database
from agentwatch.store.query.reader import Reader
from agentwatch.store.write import changes
from agentwatch.undo import net
from agentwatch.undo.accounts.following import for_the_chain
from agentwatch.undo.choice import Choice, Chosen
from agentwatch.undo.history import RunHistory
from agentwatch.undo.keeping import notes, retention
from agentwatch.undo.keeping.shelves import Shelf


@contextlib.contextmanager
def on_record(
    history: RunHistory, undo_id: str, choice: Choice, forced: bool, warnings: list[str]
) -> Iterator[None]:
    """Around an undo's changes, under its lock. A store that is full or locked does not stop it."""
    layout, shelf = history.layout, Shelf(history.layout, undo_id)
    chosen = Chosen(history, choice)
    undo = UndoRecord(
        id=undo_id,
        time=times.show(time.time_ns()),
        run=history.run.id,
        user=os.environ.get("SUDO_USER") or _own_name(),
        of=history.id,
        call_uid=None if choice.call is None else chosen.find(choice.call).uid,
        from_call_uid=None if choice.since is None else chosen.find(choice.since).uid,
        paths=list(choice.paths),
        forced=forced,
    )
    retention.unseal(shelf)
    _save_requests(shelf, [*_requests(shelf), undo])
    try:
        yield
    finally:
        try:
            settle(layout, undo_id)
        except (AgentwatchError, OSError) as error:
            warnings.append(f"this undo's record waits for the next daemon: {error}")


def settle(layout: Layout, undo_id: str) -> None:
    """The caller is that undo, or is `between_undos`."""
    shelf, run = Shelf(layout, undo_id), notes.run_of(undo_id) or ""
    with database.explained(layout.store), Reader(layout) as reader:
        bound = Bound.from_json(reader.bound(run)) if reader.number_of_run(run) else None
    requests = _requests(shelf)
    if bound and requests:
        redact = Redactor(bound.redact)
        made = [for_the_chain(c, redact) for c in net.net_changes(shelf.read().steps).get(0, ())]
        finished = any(note.id == undo_id and note.finished for note in notes.read_all(layout, run))
        for undo in requests:
            is_last = undo is requests[-1]
            undo.paths, undo.complete = redact(undo.paths), finished and is_last
            changes.add_undo(layout, undo, made if is_last else [])
        os.unlink(f"{shelf.folder}/request")
    retention.seal(shelf, (bound and bound.undo) or UndoRules())


def _requests(shelf: Shelf) -> list[UndoRecord]:
    """There are several if it was run again before its first try was on record."""
    try:
        with open(f"{shelf.folder}/request", "rb") as file:
            return list(map(UndoRecord.from_json, json.load(file)))
    except (FileNotFoundError, ValueError):  # a power cut can leave it empty
        return []


def _save_requests(shelf: Shelf, undos: list[UndoRecord]) -> None:
    with open(f"{shelf.folder}/request.new", "w", encoding="ascii") as file:
        json.dump([undo.to_json() for undo in undos], file)
    os.rename(file.name, f"{shelf.folder}/request")


def _own_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())
