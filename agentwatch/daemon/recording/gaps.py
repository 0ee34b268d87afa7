"""Says on record that a run may have lost events which nobody could count."""

import time
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.state.live import LiveRun

# How the causes begin after which calls may be missing too, and so a session's history.
OF_CALLS = ("the store was", "the daemon's journal was")

_told = WeakKeyDictionary[LiveRun, set[str | int]]()  # the causes and calls that are on record


def mark(journal: Journal, run: LiveRun, cause: str) -> None:
    """The run gets `lost_unknown`, and each call that it still knows `complete: false`.

    Those are the calls that are open, whose end is not stored yet, or whose processes live on.
    For a loss that lasts, call it again and again: only what is new is recorded. Any thread may.
    """
    told = _told.setdefault(run, set())
    calls = set(run.calls) - told
    if calls or cause not in told:
        told.update(calls, [cause])
        mark_numbers(journal, run.no, calls, cause)


def has_any(run: LiveRun) -> bool:
    """Whether this daemon has marked it."""
    return run in _told


def mark_numbers(journal: Journal, run: int, calls: Iterable[int], cause: str) -> None:
    """For a run that is gone. `cause` completes "events may be missing, as …"."""
    journal.add("gap", {"run": run, "calls": sorted(calls), "time": time.time_ns(), "cause": cause})
