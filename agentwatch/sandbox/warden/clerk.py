"""What the warden does at a hold: has it judged, does it for the task, and has it recorded."""

import contextlib
import errno
import os
from collections.abc import Callable, Collection, Iterable
from functools import partial

from agentwatch.core.linux import syscalls
from agentwatch.kernel import questions as q
from agentwatch.kernel.questions import KernelJudge, Subject
from agentwatch.sandbox.warden import moves, trees
from agentwatch.sandbox.warden.domains import Domains
from agentwatch.sandbox.warden.holds import table
from agentwatch.sandbox.warden.holds.change import Change, LookAgain
from agentwatch.sandbox.warden.holds.task import HeldTask, failure
from agentwatch.sandbox.warden.ignoring import IgnoreMarks
from agentwatch.sandbox.warden.keeper.deeds import Keeper
from agentwatch.sandbox.warden.native.shared import shared
from agentwatch.sandbox.warden.native.turn import TurnLock
from agentwatch.sandbox.warden.notifications import Hold, SeccompListener
from agentwatch.sandbox.warden.stand_in import RESERVE
from agentwatch.sandbox.warden.waiting import Plea, PleaAnswer

_LOOKS = 8  # at a name that processes outside the run keep changing


class Clerk:
    """`wait` takes a hold that needs a person. It comes back through `serve`, with their ruling."""

    def __init__(
        self,
        listener: SeccompListener,
        judge: KernelJudge,
        proc: int,
        domains: Domains,
        ignored: IgnoreMarks | None,
        keeper: Keeper | None,
        wait: Callable[[Hold, Plea], None],
        git_folders: Collection[str] | None = None,
    ) -> None:
        self._git = None
        if git_folders is not None:
            from agentwatch.sandbox.warden.holds.git_settings import GitSettings

            self._git = GitSettings(git_folders, self._has_writer)
        self._listener, self._judge, self._proc = listener, judge, proc
        self._ignored, self._wait = ignored, wait
        self._domains, self._keeper = domains, keeper
        names = (*table.FILES, *table.SOCKETS, *table.OVERWRITES)
        self._names = {syscalls.number(name): name for name in names}
        self.turn = TurnLock()
        shared.proc, shared.reserve = proc, RESERVE

    def serve(self, hold: Hold, ruling: PleaAnswer | None = None) -> None:
        task, name = HeldTask(hold.tid, self._proc), self._names.get(hold.number)
        result: int | None = None
        try:
            if name in table.SOCKETS:
                self._check_sockets(task, table.SOCKETS[name](task, hold.args))
            elif name in table.OVERWRITES:
                self._keep_first(task, hold.args[0])
            else:
                with self.turn:
                    if name is None:
                        self._domains.restrict(task, *hold.args[:2])
                    else:
                        result = self._change_files(hold, task, name, ruling)
        except _Waits as waits:
            self._wait(hold, waits.plea)
        except OSError as error:
            task.close()
            self._listener.answer(hold, error=error.errno or errno.EIO)
        else:
            task.close()  # first, or a deleted file would outlive its unlink
            if result is None:
                self._listener.let_continue(hold)
            else:
                self._listener.answer(hold, result)
        finally:
            task.close()

    def _check_sockets(self, task: HeldTask, changes: Iterable[Change]) -> None:
        for change in changes:
            with self.turn:
                if not self._judge.ask(
                    q.ASK_HELD, task.tid, change.subject, op=change.op, flags=change.flags
                ):
                    raise failure(errno.EACCES)
                if self._keeper and change.subject.name and change.subject.fd != q.NO_FD:
                    self._keeper.expect_socket(change.subject)

    def _has_writer(self, fd: int) -> bool:
        if self._keeper:
            return self._keeper.has_writer(fd)
        return self._judge.writers(fd, follow=False).is_open

    def _keep_first(self, task: HeldTask, descriptor: int) -> None:
        if self._keeper and self._keeper.spans:
            with self.turn, contextlib.suppress(OSError):
                self._keeper.overwrites(task.tid, task.pin(descriptor))

    def _change_files(
        self, hold: Hold, task: HeldTask, name: str, ruling: PleaAnswer | None
    ) -> int | None:
        """The syscall's result, or None if the task is to do it itself."""
        for _ in range(_LOOKS):
            change = table.FILES[name](task, hold.args)
            if change is None:
                return 0
            if not self._listener.still_waits(hold):
                raise failure(errno.ESRCH)
            with contextlib.suppress(LookAgain):
                return self._settle(hold, change, ruling)
        raise failure(errno.EAGAIN)

    def _settle(self, hold: Hold, change: Change, ruling: PleaAnswer | None) -> int | None:
        if self._git:
            self._check_git_keys(hold.tid, self._git.questions(change))
            change = self._git.tamed(change)
        answer, approved = self._verdict(hold.tid, change, ruling)
        if change.only_reads and not approved:
            return None  # Landlock and the marks check the real file
        if change.perform is None:
            # The marks must see whatever the path names by then, and take it for a write.
            self._judge.ask(q.ASK_CONTINUED, hold.tid)
            if self._ignored:
                self._ignored.drop_all()
            return None
        if self._ignored and answer & q.A_UNCOMMON:
            with self._ignored.kept_off(change):
                return self._perform(hold, change, change.perform, answer)
        return self._perform(hold, change, change.perform, answer)

    def _check_git_keys(self, tid: int, keys: list[Subject]) -> None:
        try:
            for key in keys:
                if not self._judge.ask(q.ASK_HELD, tid, key, op=q.OP_WRITE, flags=q.Q_NAMES):
                    raise failure(errno.EACCES)
        finally:
            for key in keys:
                os.close(key.fd)

    def _verdict(self, tid: int, change: Change, ruling: PleaAnswer | None) -> tuple[int, bool]:
        """The judge's answer, and whether it rests on a person's. Raises unless it is allowed."""

        def ask(flags: int) -> int:
            about = change.subject, change.other, change.op
            return self._judge.ask(q.ASK_HELD, tid, *about, change.flags | flags, change.fails)

        if change.subject is q.NOTHING:
            return q.A_ALLOWED, False
        answer, approved = ask(q.Q_MAY_WAIT if change.perform and not change.fails else 0), False
        if answer & q.A_WAIT:
            plea = Plea(change.op, *self._judge.pending(change.other.fd != q.NO_FD))
            if ruling is None or ruling.plea != plea:  # it may name another file by now
                raise _Waits(plea)
            approved = ruling.approved
            answer = ask(q.Q_ASKED | q.Q_APPROVED if approved else q.Q_ASKED)
        looks_inside = change.moves if answer & q.A_LOOK_INSIDE else ()
        if not answer or not all(moves.may_move(self._judge, tid, *move) for move in looks_inside):
            raise failure(errno.EACCES if answer else change.fails or errno.EACCES)
        return answer, approved

    def _perform(
        self, hold: Hold, change: Change, perform: Callable[[], int | None], answer: int
    ) -> int:
        os.umask(answer >> q.UMASK_SHIFT & 0o777)
        fd, confined = None, partial(self._domains.run, answer >> q.DOMAIN_SHIFT, perform)
        try:
            fd = self._keeper.make(change, answer, confined) if self._keeper else confined()
            if answer & q.A_TEMPORARY and fd is None:
                self._note_made(change)
            result = 0 if fd is None else self._hand_over(hold, change, fd)
        except OSError as error:
            self._judge.ask(q.ASK_DONE, hold.tid, number=error.errno or errno.EIO)
            raise
        else:
            self._judge.ask(q.ASK_DONE, hold.tid, q.NOTHING if fd is None else Subject(fd))
            return result
        finally:
            if fd is not None:
                os.close(fd)  # before the task wakes, or running the file would give ETXTBSY

    def _note_made(self, change: Change) -> None:
        """What has come into a temporary folder is the run's own, with all that it holds."""
        folder, name = change.subject
        with contextlib.suppress(OSError):
            made = (
                os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder) if name else os.dup(folder)
            )
            try:
                for pin, _ in trees.walk(made) if change.moves else [(made, b"")]:
                    self._judge.ask(q.ASK_MADE, 0, Subject(pin))
            finally:
                os.close(made)

    def _hand_over(self, hold: Hold, change: Change, fd: int) -> int:
        try:
            return self._listener.give(hold, fd, bool((change.open_flags or 0) & os.O_CLOEXEC))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESRCH):
                return 0  # the task has died, and the file was opened all the same
            # The task's own open would have made nothing.
            if change.subject.name and not change.is_unnamed:
                os.unlink(change.subject.name, dir_fd=change.subject.fd)
            raise


class _Waits(Exception):
    def __init__(self, plea: Plea) -> None:
        self.plea = plea
