"""How many files a run has changed. Its user waits for this, so most steps are not unpacked."""

import stat
from collections import defaultdict

from agentwatch.records.change import ChangeKind, ChangeTally
from agentwatch.undo import net
from agentwatch.undo.keeping import journal
from agentwatch.undo.keeping.journal import StepOutline
from agentwatch.undo.keeping.shelves import Shelf
from agentwatch.undo.steps import DEVICES, Step, StepKind

_MOST_HASHED, _LEAST_COST = 128 << 20, 16 << 10  # in bytes: for all files, and for one
_TWO_PATHS = frozenset({StepKind.LINK, StepKind.RENAME, StepKind.EXCHANGE})
_KEEP_IT_NEW = frozenset(
    {StepKind.OPEN, StepKind.OPEN_TO_APPEND, StepKind.WRITE, StepKind.APPEND, StepKind.ATTRIBUTES}
)


def tally(shelf: Shelf) -> ChangeTally:
    """Of the run as a whole: what it made and then deleted does not count."""
    with open(shelf.journal, "rb") as file:
        data = file.read()
    outlines = list(journal.outlines(data))
    by_path = defaultdict(list)
    for outline in outlines:
        by_path[outline.path].append(outline)
    moves = [each for each in outlines if each.kind in _TWO_PATHS]
    tangled = {path for each in moves for path in (each.path, each.other)}
    found, plain = ChangeTally(), set()
    for path, own in by_path.items():
        if (kind := _plain_change(own)) and not (tangled and _is_within(path, tangled)):
            found.add(kind, stat.S_ISDIR(own[0].mode), is_lost=False)
            plain.add(path)
    rest = b"".join(data[each.start : each.end] for each in outlines if each.path not in plain)
    for difference in net.differences(_with_hashes(journal.parse(rest).steps, shelf)):
        if changes := list(net.changes_of(difference)):
            is_lost = not all(change.undoable for change in changes)
            found.add(changes[0].change, changes[0].type == "folder", is_lost)
    return found


def _with_hashes(steps: list[Step], shelf: Shelf) -> list[Step]:
    """A file that was deleted and then written again as it was, as git does, has not changed."""
    sizes = {step.after.size for step in steps if step.after}
    room, wanted = _MOST_HASHED, {}
    for index, step in enumerate(steps):
        old = step.before
        if old and old.moved and old.size in sizes and old.size <= room:
            room -= max(old.size, _LEAST_COST)
            wanted[old.moved] = index, old
    hashes = shelf.hashes_of_moved(wanted) if wanted else {}
    for number, (index, old) in wanted.items():
        steps[index] = steps[index]._replace(before=old._replace(sha256=hashes.get(number)))
    return steps


def _plain_change(own: list[StepOutline]) -> ChangeKind | None:
    """What one path's steps come to, if that takes no tracking."""
    first, *later = own
    if first.loss or stat.S_IFMT(first.mode) in DEVICES:
        return None
    if first.kind == StepKind.DELETE and not later:
        return "deleted"
    if first.kind != StepKind.CREATE:
        return None
    for each in later:
        if each.loss or each.kind not in _KEEP_IT_NEW:
            return None
    return "created"


def _is_within(path: bytes, tops: set[bytes]) -> bool:
    while path and path not in tops:
        path = path.rpartition(b"/")[0]
    return bool(path)
