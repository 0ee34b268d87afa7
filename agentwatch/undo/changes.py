"""What each call changed, as `agentwatch changes` lists it."""

import os
from collections.abc import Iterator

from agentwatch.records import values
from agentwatch.records.change import ChangeKind, FileChange
from agentwatch.records.event import Event
from agentwatch.undo import net
from agentwatch.undo.choice import WHOLE_RUN, Choice, Chosen
from agentwatch.undo.history import RunHistory
from agentwatch.undo.steps import Loss

_KINDS: dict[str, ChangeKind] = {
    "write": "modified",
    "delete": "deleted",
    "rename": "renamed",
    "link": "created",
    "mkdir": "created",
    "attr": "attributes",
}


def list_changes(history: RunHistory, choice: Choice = WHOLE_RUN) -> list[FileChange]:
    """Call by call, in the order of their first changes."""
    chosen = Chosen(history, choice)
    unseen = {path for event in history.unseen for path in event.paths}
    reason = net.LOSSES[Loss.UNSEEN] if history.is_kept else history.why_not_kept
    changes = list(_from_steps(history, chosen))
    for change in changes if unseen else ():
        if not unseen.isdisjoint(_paths(change)):
            change.undoable, change.reason = False, reason
    listed = {(change.call_uid, change.path) for change in changes}
    moved: set[tuple[str | None, ...]] = set()
    for event in filter(chosen.has_event, history.unseen):
        change = _from_event(event, reason)
        place = change.call_uid, change.path
        # With no steps at all, a file's earlier change must not hide where it went.
        is_gone = not history.is_kept and change.change in ("renamed", "deleted")
        if place not in listed or (is_gone and (*place, change.new_path) not in moved):
            listed.add(place)
            moved.update([(*place, change.new_path)] if is_gone else ())
            changes.append(change)
    if choice.paths:
        return [c for c in changes if any(chosen.has_path(os.fsencode(p)) for p in _paths(c))]
    return changes


def _from_steps(history: RunHistory, chosen: Chosen) -> Iterator[FileChange]:
    undone = {id(history.steps[index]) for index in history.undone}
    by_call = net.by_call(history.steps[index] for index in chosen.of_calls())
    for number, steps in by_call.items():
        call = history.calls.get(number)
        for difference in net.differences(s for s in steps if chosen.has_call(number, s.time)):
            for change in net.changes_of(difference):
                change.run = history.run.id
                if call:
                    change.call, change.call_uid, change.tool = call.id, call.uid, call.tool
                change.undone = change.undoable and undone.issuperset(map(id, difference.steps))
                yield change


def _from_event(event: Event, reason: str) -> FileChange:
    paths = {"path": event.path or ""}
    if event.new_path is not None:
        paths["path" if event.op == "link" else "new_path"] = event.new_path
    return FileChange.from_json(
        values.with_exact(paths)
        | {"time": event.time, "change": _KINDS[event.op], "undoable": False, "reason": reason}
        | {"run": event.run, "call": event.call, "call_uid": event.call_uid, "tool": event.tool}
    )


def _paths(change: FileChange) -> list[str]:
    exact = change.exact()
    return [path for path in (exact.path, exact.new_path) if path is not None]
