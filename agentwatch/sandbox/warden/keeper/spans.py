"""Files that the run may be writing. No write is held, so each is kept first and looked at later.

A span runs from a kept version to the next look, which gives one step. There is a look when a call
begins or ends, and when another call opens the file. A file that is still open starts a new span.
"""

import contextlib
import os
import resource
import time
from collections.abc import Callable, Collection

from agentwatch.kernel.questions import KernelJudge, Writers
from agentwatch.sandbox.warden.keeper.aliases import Aliases, last_name
from agentwatch.sandbox.warden.keeper.stash import SMALL, Stash, reading
from agentwatch.sandbox.warden.native import fresh
from agentwatch.sandbox.warden.native.shared import INODE_SLOTS, shared
from agentwatch.undo.file_states import state_of
from agentwatch.undo.keeping.shelves import EMPTY, digest_of
from agentwatch.undo.steps import FileState, Loss, Step, StepKind

MAX_SPANS = 16384  # each holds a descriptor
_WHOLE_UP_TO = 64 << 10  # of a larger file that is only appended to, just the length is kept
_SHOWN = 256  # results that one look keeps for diffs, of small files

FileId = tuple[int, int]


class WriteSpan:
    """No dataclass: each run would wait for that module's import."""

    __slots__ = (
        *("pin", "path", "before", "calls", "appends"),
        *("loss", "mapped_during", "since", "left"),
    )

    def __init__(
        self,
        pin: int,
        path: bytes,
        before: FileState,
        calls: set[int],
        appends: bool = False,
        since: int | None = None,
        left: tuple[int, int] | None = None,
    ) -> None:
        self.pin, self.before = pin, before
        self.path = path  # when it was last seen
        self.calls = calls  # that opened the file, or were seen to write to it
        self.appends = appends  # each descriptor has O_APPEND
        self.loss = Loss.NONE
        self.mapped_during: Collection[int] = ()  # the open calls, if it has been mapped
        self.since = time.time_ns() if since is None else since  # it covers no earlier write
        self.left = left  # the size and mtime with which the run has left it

    @property
    def by_length(self) -> bool:
        return self.appends and self.before.size > _WHOLE_UP_TO


class Spans:
    def __init__(self, stash: Stash, judge: KernelJudge, aliases: Aliases) -> None:
        self._stash, self._judge, self._aliases = stash, judge, aliases
        self._spans: dict[FileId, WriteSpan] = {}
        self._most = min(MAX_SPANS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        shared.room = self._most  # for more spans, before those whose files are closed are ended
        self._open_calls: Collection[int] = ()
        self._shown = 0
        self.looks = 0

    def __bool__(self) -> bool:
        return bool(self._spans or shared.fresh)

    def get(self, state: FileState) -> WriteSpan | None:
        for file in fresh.take(state.device, state.inode):
            self._adopt(file)
        return self._spans.get((state.device, state.inode))

    def begin_new(self, call: int, pin: int, path: bytes, state: FileState, appends: bool) -> None:
        """For a file that has just got its first name here. It takes over the pin."""
        self._add(WriteSpan(pin, path, state._replace(size=0, sha256=EMPTY), {call}, appends))

    def linked_in(self, call: int, pin: int, path: bytes, state: FileState) -> FileState:
        """For a file that has other names, and has just got one here. Gives what it holds."""
        span = self.get(state)
        if not span and self._judge.writers(pin, follow=False).is_open:
            self.begin(call, pin, path, state, appends=False)
            span = self.get(state)
        if span:  # what it holds beyond that is told by the span's step
            return span.before._replace(links=state.links)
        return state if state.size > self._stash.max_size else self._hashed(pin, state, 0)

    def begin(self, call: int, pin: int, path: bytes, state: FileState, appends: bool) -> None:
        """Before a call gets to write."""
        span = self.get(state)
        if span and (span.calls != {call} or (span.by_length and not appends)):
            span = self.settle(span, appends=appends)
        if span:
            span.calls.add(call)
            span.appends &= appends
            return
        span = WriteSpan(os.dup(pin), path, state_of(os.fstat(pin)), {call}, appends)
        self._keep(span)
        self._add(span)

    def look(
        self, open_calls: Collection[int], ended: int | None, go_on: Callable[[], None]
    ) -> None:
        """At a call's begin or end. It need not wait while many new files are hashed: the run
        cannot change a closed one without a hold, and holds wait until this has returned."""
        self._shown = 0
        closed = fresh.take_closed() if shared.fresh > _SHOWN else None
        # Changes to files that were there come first, as their diffs are the ones that people read.
        for span in sorted(self._all(), key=lambda span: not span.before.size):
            self.settle(span, ended=ended, may_wait=True)
        self._open_calls = open_calls if self._spans else ()  # with none, no more news comes
        for span in self._spans.values():
            if not span.calls:
                span.since = time.time_ns()
            if span.mapped_during:
                span.mapped_during = open_calls or {0}
        self._judge.set_unsettled(bool(self._spans or closed))
        go_on()
        for file, left in closed or ():
            self.settle(self._adopt(file, left), follow=False)
        self._judge.set_unsettled(bool(self._spans))

    def end_all(self) -> None:
        self._shown = 0
        for span in sorted(self._all(), key=lambda span: not span.before.size):
            self.settle(span, follow=False)

    def is_only(self, span: WriteSpan, call: int) -> bool:
        """Whether no other call may have written in this span."""
        self._ask(span, follow=True)
        return span.calls <= {call} and not span.mapped_during and not span.by_length

    def cancel(self, span: WriteSpan) -> None:
        """As if nothing had been written."""
        self._judge.writers(span.pin, follow=False)
        self._log_nothing(span)
        self._drop(span)

    def settle(
        self,
        span: WriteSpan,
        *,
        follow: bool = True,
        appends: bool = True,
        ended: int | None = None,
        may_wait: bool = False,
    ) -> WriteSpan | None:
        """Logs what has been written. Gives the next span, if the file is still open.

        `appends`: it is not about to be overwritten. `may_wait`: a large file that only one call
        is writing, as a download or a server's log, need not be copied again.
        """
        self.looks += 1
        writers = self._ask(span, follow)
        now = state_of(os.fstat(span.pin))
        goes_on = follow and writers.is_open and bool(now.links)
        touched = bool(span.calls or span.mapped_during)
        if goes_on and (appends or not span.by_length):
            if not touched and (now.size, now.mtime) == (span.before.size, span.before.mtime):
                return span
            alone = len(span.calls) == 1 and span.calls.isdisjoint((0, ended))
            if (
                may_wait
                and alone
                and now.size > SMALL
                and not (span.by_length or writers.is_mapped)
            ):
                return span
        if not self._locate(span, now):
            self.cancel(span)
            return None
        following = WriteSpan(span.pin, span.path, now, set(), span.appends and appends)
        following.mapped_during = (self._open_calls or {0}) if writers.is_mapped else ()
        if goes_on and not following.by_length:
            following.before, following.loss = self._stash.keep(span.pin, now)
        if touched:
            self._log(span, following.before)
        else:  # a change is an outsider's, and undo will find it in its way
            self._log_nothing(span)
        if not goes_on:
            self._drop(span)
            return None
        self._add(following)
        return following

    def _ask(self, span: WriteSpan, follow: bool) -> Writers:
        writers = self._judge.writers(span.pin, follow)
        span.calls.update(writers.calls)
        if writers.is_mapped and not span.mapped_during:
            span.mapped_during = self._open_calls or span.calls or {0}
        return writers

    def _keep(self, span: WriteSpan) -> None:
        if not span.by_length:
            span.before, span.loss = self._stash.keep(span.pin, span.before)

    def _add(self, span: WriteSpan) -> None:
        if shared.fresh >= shared.room and not self.get(span.before):
            for other in self._all():
                self.settle(other, may_wait=True)
            shared.room = max(self._most - len(self._spans), self._most // 4)
        self._enter(span)
        self._judge.set_unsettled(True)
        kind = StepKind.OPEN_TO_APPEND if span.by_length else StepKind.OPEN
        calls = tuple(span.calls) or (0,)
        self._stash.log(Step(kind, time.time_ns(), calls, span.path, span.before, loss=span.loss))

    def _drop(self, span: WriteSpan) -> None:
        del self._spans[span.before.device, span.before.inode]
        shared.spans[span.before.inode % INODE_SLOTS] -= 1
        shared.room += 1
        os.close(span.pin)

    def _enter(self, span: WriteSpan) -> None:
        file_id = span.before.device, span.before.inode
        if file_id not in self._spans:
            shared.spans[span.before.inode % INODE_SLOTS] += 1
            shared.room -= 1
        self._spans[file_id] = span

    def _adopt(self, file: fresh.FreshFile, left: tuple[int, int] | None = None) -> WriteSpan:
        state, pin, call, appends, since = file
        span = WriteSpan(pin, last_name(pin), state, {call}, appends, since=since, left=left)
        self._enter(span)
        return span

    def _all(self) -> list[WriteSpan]:
        for file in fresh.take_all():
            self._adopt(file)
        return list(self._spans.values())

    def _log(self, span: WriteSpan, after: FileState) -> None:
        before, loss = span.before, span.loss
        start = before.size if span.by_length else 0
        if before.sha256 is None and (after.size, after.mtime) == (before.size, before.mtime):
            self._log_nothing(span)
            return
        if after.size - start > self._stash.max_size:
            loss = loss or Loss.OVER_LIMIT
        elif after.size < start:
            after = after._replace(sha256=None)
        elif start or after.sha256 is None:
            after = self._hashed(span.pin, after, start)
        kind = StepKind.APPEND if start else StepKind.WRITE
        calls = tuple(sorted(span.calls.union(span.mapped_during)))
        # Not the time of the look, or what was written before a call would seem to come after it.
        status = os.fstat(span.pin)
        written = max(span.since, status.st_ctime_ns)
        if span.left and span.left != (status.st_size, status.st_mtime_ns):  # by an outsider
            after = after._replace(size=span.left[0], mtime=span.left[1], sha256=None)
            written = span.since
        self._stash.log(Step(kind, written, calls, span.path, before, after, loss=loss))

    def _log_nothing(self, span: WriteSpan) -> None:
        same = span.before._replace(sha256=EMPTY)
        self._stash.log(Step(StepKind.WRITE, time.time_ns(), (), b"", same, same))

    def _hashed(self, pin: int, state: FileState, start: int) -> FileState:
        if self._shown < _SHOWN and state.size - start <= SMALL:
            self._shown += 1
            return self._stash.keep(pin, state._replace(sha256=None), start)[0]
        try:
            with reading(pin) as fd:
                return state._replace(sha256=digest_of(fd, start, state.size))
        except OSError:
            return state._replace(sha256=None)

    def _locate(self, span: WriteSpan, now: FileState) -> bool:
        """False if the file has only skipped names left."""
        with contextlib.suppress(OSError):  # its path may have grown too long
            if path := self._aliases.kept_name(span.pin):
                span.path = path
            elif now in self._aliases:
                return False
            elif now.links:
                span.loss = span.loss or Loss.UNSEEN
        return True
