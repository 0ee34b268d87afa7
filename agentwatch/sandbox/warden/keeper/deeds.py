"""Each kind of change: what is kept before the warden makes it, and the steps that it gives."""

import contextlib
import ctypes
import os
import stat
import time
from collections.abc import Callable, Collection

from agentwatch.kernel import questions as q
from agentwatch.kernel.questions import KernelJudge, Subject
from agentwatch.policy.undo_rules import UndoRules
from agentwatch.sandbox.warden import trees
from agentwatch.sandbox.warden.holds.change import Change, pinned
from agentwatch.sandbox.warden.keeper.aliases import Aliases
from agentwatch.sandbox.warden.keeper.spans import Spans, WriteSpan
from agentwatch.sandbox.warden.keeper.stash import Stash
from agentwatch.sandbox.warden.native.shared import (
    ALIKE_SHIFT,
    KEPT,
    SKIPPED,
    UNDO_RULE,
    shared,
)
from agentwatch.sandbox.warden.stand_in import with_reserve
from agentwatch.undo import extended
from agentwatch.undo.file_states import handle_of, state_of
from agentwatch.undo.keeping.claims import PathClaim, claimant
from agentwatch.undo.keeping.shelves import EMPTY
from agentwatch.undo.steps import FileState, Loss, Step, StepKind

Perform = Callable[[], int | None]

_MAX_PINS = 1024


class Keeper:
    """Its methods run one at a time, on threads that are the agent's equals."""

    def __init__(self, stash: Stash, rules: UndoRules, judge: KernelJudge) -> None:
        self._stash, self._rules, self._judge = stash, rules, judge
        self._aliases = Aliases(self._keeps, rules.work)
        self.spans = Spans(stash, judge, self._aliases)
        self._call = 0
        self._claims: list[PathClaim] = []
        self._binds: list[tuple[int, Subject, bytes]] = []  # that their tasks make themselves
        shared.undo_rule = UNDO_RULE(self._rule)

    def make(self, change: Change, answer: int, perform: Perform) -> int | None:
        """Makes the change that the judge has just allowed, and gives what `perform` gave."""
        op = change.op
        if op == q.OP_READ or change.fails:
            return perform()
        self._note_binds()
        two = change.other.fd != q.NO_FD
        self._call, paths = self._judge.pending(two)
        if self._claims and not self._call:
            self._call = claimant(self._claims, os.fsdecode(paths[-1]))
        if two:
            (self._link if op == q.OP_LINK else self._rename)(change, paths[0], paths[1], perform)
            return None
        if change.subject.name is None and op != q.OP_DELETE:
            return self._alter(change, paths[0], perform)
        if not self._keeps(paths[0]) or change.is_unnamed:
            return perform()
        if op != q.OP_DELETE:
            return self._create(change, paths[0], perform)
        self._delete(change, paths[0], answer, perform)
        return None

    def overwrites(self, tid: int, pin: int) -> None:
        """The task is about to cut or overwrite a file through a descriptor that it has."""
        state = state_of(os.fstat(pin))
        if span := self.spans.get(state):
            self.spans.begin(self._judge.call_of(tid), pin, span.path, state, appends=False)

    def expect_socket(self, place: Subject) -> None:
        self._note_binds()
        call, (path,) = self._judge.pending(False)
        if self._keeps(path):
            self._binds.append((call, Subject(os.dup(place.fd), place.name), path))
            self._judge.set_unsettled(True)
            shared.binds = True

    def has_writer(self, pin: int) -> bool:
        span = self.spans.get(state_of(os.fstat(pin)))
        writers = self._judge.writers(pin, follow=bool(span))
        if span:  # the kernel tells of each writer only once
            span.calls.update(writers.calls)
        return writers.is_open

    def take_claims(self, claims: list[PathClaim]) -> None:
        self._claims, shared.infers = claims, bool(claims)

    def look(
        self, open_calls: Collection[int], ended: int | None, go_on: Callable[[], None]
    ) -> None:
        self._note_binds(last=True)
        self.spans.look(open_calls, ended, go_on)

    def end(self) -> None:
        self._note_binds(last=True)
        self.spans.end_all()
        self._stash.log(Step(StepKind.END, time.time_ns(), (), b""))

    def _keeps(self, path: bytes) -> bool:
        return path.startswith(b"/") and not self._rules.skips(path)

    def _rule(self, address: int, size: int) -> int:
        """For the library."""
        path = ctypes.string_at(address, size)
        alike = self._rules.alike_start(path)
        return (KEPT if self._keeps(path) else SKIPPED) | len(alike) << ALIKE_SHIFT

    def _step(
        self,
        kind: StepKind,
        path: bytes,
        before: FileState | None = None,
        after: FileState | None = None,
        other: bytes = b"",
        loss: Loss = Loss.NONE,
    ) -> Step:
        return Step(kind, time.time_ns(), (self._call,), path, before, after, other, loss)

    def _create(self, change: Change, path: bytes, perform: Perform) -> int | None:
        fd, (folder, name) = perform(), change.subject
        with contextlib.suppress(OSError):  # an outsider has removed it already
            if fd is None:
                pin = os.open(name or b"", os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
            else:
                pin = os.open(pinned(fd), os.O_PATH)
            try:
                self._arrived(pin, path, change.appends)
            finally:
                os.close(pin)
        return fd

    def _arrived(self, pin: int, path: bytes, appends: bool = False) -> None:
        state = state_of(os.fstat(pin))
        if not stat.S_ISREG(state.mode):
            self._stash.log(self._step(StepKind.CREATE, path, None, state, _target(pin, state)))
        elif state.links > 1 or self.spans.get(state):
            # It is no new file: its other names, as in a package cache, must keep what it holds.
            self._aliases.add(pin, state)
            held = self.spans.linked_in(self._call, pin, path, state)
            self._stash.log(self._step(StepKind.LINK, path, None, held))
        else:
            empty = state._replace(size=0, sha256=EMPTY)
            self._stash.log(self._step(StepKind.CREATE, path, None, empty))
            self.spans.begin_new(self._call, os.dup(pin), path, state, appends)

    def _alter(self, change: Change, path: bytes, perform: Perform) -> int | None:
        pin = change.subject.fd
        if not self._keeps(path) and not self._aliases:
            return perform()
        before = state_of(os.fstat(pin))
        if not self._keeps(path):
            pin, path = self._aliases.kept_as(before) or (pin, b"")
        if not path or not before.links:
            return perform()
        if change.op == q.OP_WRITE:
            if stat.S_ISREG(before.mode):
                self.spans.begin(self._call, pin, path, before, change.appends)
            return perform()
        perform()
        after = state_of(os.fstat(pin))
        span = self.spans.get(after)
        if after[:3] != before[:3]:
            self._stash.log(self._step(StepKind.ATTRIBUTES, path, before, after))
            if span:
                span.before = span.before._replace(mode=after.mode, uid=after.uid, gid=after.gid)
        if change.is_extended:
            loss = Loss.EXTENDED_ATTRIBUTES
            self._stash.log(self._step(StepKind.ATTRIBUTES, path, after, after, loss=loss))
        return None

    def _delete(self, change: Change, path: bytes, answer: int, perform: Perform) -> None:
        pin = change.subject.fd
        state = state_of(os.fstat(pin))
        unshared = answer & q.A_IDLE and state.links == 1 and not answer >> q.DOMAIN_SHIFT
        if unshared and state.size and stat.S_ISREG(state.mode) and not self.spans.get(state):
            folder, name = change.place
            if number := self._stash.move(folder, name or b"", state):
                self._stash.log(self._step(StepKind.DELETE, path, state._replace(moved=number)))
                return
        losing = self._losing(pin, path)
        perform()
        self._lost([losing])

    def _losing(self, pin: int, path: bytes) -> tuple[Step, WriteSpan | None]:
        """The step of deleting that name, and the span that would end with it."""
        state, loss = state_of(os.fstat(pin)), Loss.NONE
        if not stat.S_ISREG(state.mode):
            step = self._step(StepKind.DELETE, path, state, other=_target(pin, state))
            return step._replace(extended=_extended(pin, state)), None
        span = self.spans.get(state)
        if span and not (state.links == 1 and self.spans.is_only(span, self._call)):
            span = self.spans.settle(span, appends=False)
        if span:  # what this call wrote is not worth keeping
            state, loss = span.before._replace(links=state.links), span.loss
        else:
            state, loss = self._stash.keep(pin, state)
        handle = handle_of(pin) if state.links > 1 else b""
        step = self._step(StepKind.DELETE, path, state, other=handle, loss=loss)
        return step._replace(extended=_extended(pin, state)), span if state.links == 1 else None

    def _lost(self, losings: list[tuple[Step, WriteSpan | None]]) -> None:
        for step, span in losings:
            if span and self.spans.get(span.before) is span:
                self.spans.cancel(span)
            self._stash.log(step)

    def _link(self, change: Change, old: bytes, new: bytes, perform: Perform) -> None:
        source = change.subject.fd
        was_kept = self._keeps(old) and os.fstat(source).st_nlink
        perform()
        state = state_of(os.fstat(source))
        if was_kept and self._keeps(new):
            self._stash.log(self._step(StepKind.LINK, new, None, state, old))
        elif self._keeps(new):
            self._create(change._replace(subject=change.other), new, lambda: None)
        elif was_kept:
            self._aliases.add(source, state)

    def _rename(self, change: Change, old: bytes, new: bytes, perform: Perform) -> None:
        source, (target, unused_name) = change.subject.fd, change.other
        replaces = unused_name is None
        keeps_old, keeps_new = self._keeps(old), self._keeps(new)
        if not (keeps_old or keeps_new) or (replaces and os.path.sameopenfile(source, target)):
            perform()
            return
        moving = state_of(os.fstat(source))
        if change.exchanges and keeps_old and keeps_new:
            perform()
            other = state_of(os.fstat(target))
            self._stash.log(self._step(StepKind.EXCHANGE, old, moving, other, new))
            return
        losings = self._leaving(source, old) if keeps_old and not keeps_new else []
        if replaces and keeps_new:
            leaves = change.exchanges
            losings += self._leaving(target, new) if leaves else [self._losing(target, new)]
        perform()
        self._lost(losings)
        if keeps_old and keeps_new:
            self._stash.log(self._step(StepKind.RENAME, old, moving, other=new))
        elif keeps_new:
            self._arriving(source, new)
        elif change.exchanges:
            self._arriving(target, old)

    def _leaving(self, top: int, path: bytes) -> list[tuple[Step, WriteSpan | None]]:
        """A move into a skipped folder is a deletion."""
        losings = []
        for pin, rest in trees.walk(top, inside_first=True):
            if self._keeps(path + rest):
                losings.append(self._losing(pin, path + rest))
                state = losings[-1][0].before
                if state and stat.S_ISREG(state.mode) and state.links > 1:
                    self._aliases.add(pin, state)
        return losings

    def _arriving(self, top: int, path: bytes) -> None:
        with contextlib.suppress(OSError):
            for pin, rest in trees.walk(top):
                if self._keeps(path + rest):
                    self._arrived(pin, path + rest)

    def _note_binds(self, last: bool = False) -> None:
        if not self._binds:
            return
        binds, self._binds = self._binds, []
        for bind in binds:
            call, (folder, name), path = bind
            try:
                state = state_of(os.stat(name or b"", dir_fd=folder, follow_symlinks=False))
            except OSError:
                if not last and len(self._binds) < _MAX_PINS:
                    self._binds.append(bind)
                    continue
            else:
                if stat.S_ISSOCK(state.mode):
                    made = self._step(StepKind.CREATE, path, None, state)
                    self._stash.log(made._replace(calls=(call,)))
            os.close(folder)
        shared.binds = bool(self._binds)


def _extended(pin: int, state: FileState) -> bytes:
    if stat.S_ISREG(state.mode) or stat.S_ISDIR(state.mode):
        with contextlib.suppress(OSError):
            return extended.fitted(with_reserve(extended.read, pinned(pin)))
    return b""


def _target(pin: int, state: FileState) -> bytes:
    return os.readlink(b"", dir_fd=pin) if stat.S_ISLNK(state.mode) else b""
