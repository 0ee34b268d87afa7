"""Takes in the runs' shelves: their changes go into the chain, and their contents under lock.

Nothing here is lost with the daemon. The next one goes on with each shelf that is not sealed.
"""

import contextlib
import itertools
import logging
import os
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.recording.recorder import NO_RUN, Recorder
from agentwatch.daemon.state.live import LiveRun
from agentwatch.policy.bound import Bound
from agentwatch.policy.judge.redact import Redactor
from agentwatch.policy.undo_rules import UndoRules
from agentwatch.store.query import change_totals
from agentwatch.store.query.reader import Reader
from agentwatch.undo.accounts import undos
from agentwatch.undo.accounts.following import ChangesOfCall, StepFollower, for_the_chain
from agentwatch.undo.keeping import notes, retention
from agentwatch.undo.keeping.shelves import Shelf

_log = logging.getLogger(__name__)

_TICK = 1.0
_LONGEST_PUT_OFF = 10.0  # seconds, for a run that goes on changing files
_LONGEST_WAIT = 60.0  # of steps that are in no open call, and yet may have more to follow
_SWEEP_EVERY = 60.0
_STORE_WAIT = 5.0
_CHANGES_AT_ONCE = 1000
# What `run` may be kept waiting for. More is taken in after it has returned.
_FEW_STEPS = 500
_FEW_JOURNAL_BYTES = 128 << 10
_FEW_BYTES = 16 << 20


@dataclass
class _Followed:
    run: int | None  # None if the store no longer has it
    rules: UndoRules
    redact: Redactor
    follower: StepFollower


@dataclass
class _Pending:
    """A shelf that is not sealed."""

    shelf: Shelf
    is_new: bool  # so the store has none of its changes
    lock: threading.Lock = field(default_factory=threading.Lock)
    followed: _Followed | None = None
    failure: str | None = None
    size: int = 0  # of its journal, a tick ago
    calls: set[str] = field(default_factory=set)  # that were open then
    taken: float = field(default_factory=time.monotonic)


class Intake:
    """`last_run` is the number of the last run that an earlier daemon began."""

    def __init__(
        self,
        layout: Layout,
        journal: Journal,
        recorder: Recorder,
        runs: dict[int, LiveRun],
        last_run: int,
    ) -> None:
        self._layout, self._journal, self._recorder, self._runs = layout, journal, recorder, runs
        self._last_run = last_run
        self._retention = retention.Retention(layout)
        self._pending: dict[str, _Pending] = {}
        self._wake = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._serve, name="intake", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Returns once the runs that have ended are taken in."""
        self._stopping = True
        self.wake()
        self._thread.join()

    def wake(self) -> None:
        self._wake.set()

    def is_behind(self) -> bool:
        return any(
            not each.failure and each.shelf.exists() and not retention.is_in_use(each.shelf)
            for each in list(self._pending.values())
        )

    def wrap_up(self, run: LiveRun) -> None:
        """For a run whose warden is done. Its shelf is taken in now, if that is quick."""
        pending = self._of_run(run)
        if pending and _is_little(pending) and self._take(run.id, pending, run, is_over=True):
            self._sweep()

    def note_end(self, run_id: str) -> None:
        self._note(run_id, is_new=False)

    def catch_up(self) -> None:
        """Takes in all but the steps that may have more to follow."""
        if self._go_round(hurry=True):
            self._sweep()

    def _serve(self) -> None:
        due = 0.0
        while True:
            is_last = self._stopping
            if is_late := time.monotonic() >= due:
                due = time.monotonic() + _SWEEP_EVERY
            if is_late or is_last:
                with contextlib.suppress(OSError):  # the sweep meets it too, and tells
                    for name in self._retention.unsealed():
                        if notes.run_of(name):
                            self._settle_undo(name)
                        else:
                            self._note(name, is_new=False)
            if self._go_round() or is_late:
                self._sweep()
            if is_last:
                return
            self._wake.wait(_TICK)
            self._wake.clear()

    def _sweep(self) -> None:
        try:
            self._retention.sweep()
        except Exception as error:
            _log.error("cannot remove what undo no longer keeps: %s", error)

    def _settle_undo(self, name: str) -> None:
        """One that was killed, or found the store full or locked."""
        try:
            with retention.between_undos(self._layout) as is_free:
                if is_free and Shelf(self._layout, name).exists():
                    self._flush()
                    undos.settle(self._layout, name)
        except Exception as error:
            _log.error("cannot record the undo %s yet: %s", name, error)

    def _of_run(self, run: LiveRun) -> _Pending | None:
        return self._note(run.id, is_new=run.no > self._last_run)

    def _note(self, name: str, is_new: bool) -> _Pending | None:
        shelf = Shelf(self._layout, name)
        if name in self._pending or (shelf.exists() and not retention.is_sealed(shelf)):
            return self._pending.setdefault(name, _Pending(shelf, is_new))
        return None

    def _go_round(self, hurry: bool = False) -> bool:
        """True if it has sealed a shelf."""
        for each in list(self._runs.values()):
            self._of_run(each)
        has_sealed = False
        for name, pending in list(self._pending.items()):
            run = next((run for run in list(self._runs.values()) if run.id == name), None)
            if hurry or not run or _is_due(pending, run):
                has_sealed |= self._take(name, pending, run, is_over=not run)
        return has_sealed

    def _take(self, name: str, pending: _Pending, run: LiveRun | None, is_over: bool) -> bool:
        """True if the shelf is now sealed."""
        shelf = pending.shelf
        with pending.lock:
            try:
                if shelf.exists() and not retention.is_sealed(shelf):
                    if not is_over:
                        assert run
                        self._follow(name, pending, run)
                        return False
                    # A warden that has lost its supervisor may still be writing its last steps.
                    if not run and retention.is_in_use(shelf):
                        return False
                    followed = pending.followed or self._open(name, pending, run)
                    self._record(followed, followed.follower.finish())
                    retention.seal(shelf, followed.rules)
            except Exception as error:  # such as a full disk, which must not stop the daemon
                if pending.failure != str(error):
                    _log.error("cannot take in the changes of %s yet: %s", name, error)
                pending.failure, pending.followed, pending.is_new = str(error), None, False
                return False
            self._pending.pop(name, None)
            return True

    def _follow(self, name: str, pending: _Pending, run: LiveRun) -> None:
        def is_due(call: int, waited: float) -> bool:
            if call and call not in run.calls:
                return True
            return waited > _LONGEST_WAIT and call not in open_calls

        open_calls = {call.no for call in list(run.open.values())}
        followed = pending.followed = pending.followed or self._open(name, pending, run)
        self._record(followed, followed.follower.follow(is_due))
        pending.taken, pending.failure = time.monotonic(), None

    def _open(self, name: str, pending: _Pending, run: LiveRun | None) -> _Followed:
        stored: list[tuple[int, int, int]] = []
        if run and pending.is_new:
            no, bound = run.no, run.policy.compiled.bound
        else:
            self._flush()
            with Reader(self._layout) as reader:
                if (found := reader.number_of_run(name)) is None:
                    return _Followed(None, UndoRules(), Redactor(()), StepFollower(pending.shelf))
                no, bound = found, Bound.from_json(reader.bound(name))
                stored = change_totals.parts(reader, no)
        follower = StepFollower(pending.shelf, stored)
        return _Followed(no, bound.undo or UndoRules(), Redactor(bound.redact), follower)

    def _record(self, followed: _Followed, found: Iterable[ChangesOfCall]) -> None:
        """Returns once they are stored. Small batches leave the recorder time for events."""
        unstored = 0
        for call, part, changes in found if followed.run else ():
            owner = {"run": followed.run, "call": call, "part": part}
            for start in range(0, len(changes), _CHANGES_AT_ONCE):
                some = changes[start : start + _CHANGES_AT_ONCE]
                rows = [for_the_chain(change, followed.redact) for change in some]
                self._journal.add("changes", owner | {"changes": rows})
                if (unstored := unstored + len(rows)) >= _CHANGES_AT_ONCE:
                    self._flush()
                    unstored = 0
        if unstored:
            self._flush()

    def _flush(self) -> None:
        if self._recorder.stalled or not self._recorder.flush(_STORE_WAIT, NO_RUN):
            raise AgentwatchError("the store takes no records")


def _is_due(pending: _Pending, run: LiveRun) -> bool:
    """A call that is busy with files is left the processor, for a while. The steps of many short
    ones are not left to pile up, as all that are read together are in memory together."""
    try:
        size = os.path.getsize(pending.shelf.journal)
    except OSError:
        return True
    is_quiet, pending.size = size == pending.size, size
    before, pending.calls = pending.calls, set(run.open)
    unread = size - (pending.followed.follower.position if pending.followed else 0)
    if unread > _FEW_JOURNAL_BYTES and before - pending.calls:
        return True
    return is_quiet or time.monotonic() - pending.taken > _LONGEST_PUT_OFF


def _is_little(pending: _Pending) -> bool:
    follower = pending.followed.follower if pending.followed else StepFollower(pending.shelf)
    try:
        unread = os.path.getsize(pending.shelf.journal) - follower.position
        with os.scandir(pending.shelf.incoming) as entries:
            some = list(itertools.islice(entries, _FEW_STEPS))
            unhashed = sum(each.stat().st_size for each in some if each.name.startswith("moved-"))
    except OSError:
        return False
    is_few = unread < _FEW_JOURNAL_BYTES and max(follower.waiting, len(some)) < _FEW_STEPS
    return is_few and unhashed < _FEW_BYTES
