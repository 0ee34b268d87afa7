"""The lines of a run's summary on the files that it changed."""

import os

from agentwatch.core.layout import Layout
from agentwatch.records import outcomes
from agentwatch.undo.accounts.tally import tally
from agentwatch.undo.keeping.shelves import Shelf

_LARGEST_COUNTED = 64 << 20  # bytes of journal, which is some 100,000 new files


def has_files(layout: Layout, run_id: str) -> bool:
    """Whether the run has changed more than folders."""
    shelf = Shelf(layout, run_id)
    try:
        return os.path.getsize(shelf.journal) > _LARGEST_COUNTED or bool(tally(shelf).files)
    except OSError:
        return False


def told(layout: Layout, run_id: str) -> list[str]:
    shelf = Shelf(layout, run_id)
    try:
        found = tally(shelf) if os.path.getsize(shelf.journal) <= _LARGEST_COUNTED else None
    except OSError:  # nothing is kept for it
        return []
    if found and not (found.files or found.folders):
        return []
    how = f"`agentwatch changes --run {run_id}` lists them"
    if not found or found.lost < found.files.total() + found.folders:
        how += f", and `agentwatch undo --run {run_id}` takes them back"
    return [
        f"changed {outcomes.changed(found) if found else 'more files than are quickly counted'}",
        how,
    ]
