"""The lines of a run's summary on the files that it changed."""

import os

from agentwatch.core.layout import Layout
from agentwatch.records.change import ChangeKind
from agentwatch.records.outcomes import counted
from agentwatch.undo.accounts.tally import ChangeTally, tally
from agentwatch.undo.keeping.shelves import Shelf

_LARGEST_COUNTED = 64 << 20  # bytes of journal, which is some 100,000 new files
_KINDS: dict[ChangeKind, str] = {
    "created": "created",
    "modified": "modified",
    "deleted": "deleted",
    "renamed": "renamed",
    "attributes": "with other attributes",
}


def told(layout: Layout, run_id: str) -> list[str]:
    shelf = Shelf(layout, run_id)
    try:
        found = tally(shelf) if os.path.getsize(shelf.journal) <= _LARGEST_COUNTED else None
    except OSError:  # nothing is kept for it
        return []
    if found and not (found.files or found.folders):
        return []
    return [
        f"changed {_amounts(found) if found else 'more files than are quickly counted'}",
        f"`agentwatch changes --run {run_id}` lists them,"
        f" and `agentwatch undo --run {run_id}` takes them back",
    ]


def _amounts(found: ChangeTally) -> str:
    parts = []
    if found.files:
        kinds = (f"{found.files[k]:,} {word}" for k, word in _KINDS.items() if k in found.files)
        parts.append(f"{counted(found.files.total(), 'file')} ({', '.join(kinds)})")
    if found.folders:
        parts.append(counted(found.folders, "folder"))
    return " and ".join(parts) + (f"; {found.lost:,} CANNOT be undone" if found.lost else "")
