"""What a held syscall would do, in terms that the judge takes and that the task cannot alter."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from agentwatch.core.linux import syscalls
from agentwatch.kernel.questions import NOTHING, Subject


class Change(NamedTuple):
    op: int
    subject: Subject
    # Does the syscall on the pinned objects. An open gives its descriptor. None where only the
    # task itself can do it: the kernel then judges the real object again.
    perform: Callable[[], int | None] | None
    other: Subject = NOTHING
    flags: int = 0  # of the question
    open_flags: int | None = None  # the task's, for an open
    only_reads: bool = False  # and its flags are in a register, so it may as well do that itself
    folders: Sequence[int] = ()  # that get a new name
    moves: Sequence[tuple[Subject, Subject]] = ()  # folders, by their old and their new names
    fails: int = 0  # the errno that it would end in under any policy, so it is no breach
    place: Subject = NOTHING  # of what is deleted: its folder, and its name as typed
    exchanges: bool = False
    is_extended: bool = False  # it sets extended attributes or inode flags

    @property
    def appends(self) -> bool:
        """Whether it opens a file that it can then only add to."""
        telling = os.O_ACCMODE | os.O_APPEND | os.O_TRUNC
        return (self.open_flags or 0) & telling == os.O_WRONLY | os.O_APPEND

    @property
    def is_unnamed(self) -> bool:
        return (self.open_flags or 0) & os.O_TMPFILE == os.O_TMPFILE


class LookAgain(Exception):
    """A process outside the run has changed the name since it was looked up."""


def syscall(name: str, *args: object) -> Callable[[], None]:
    def perform() -> None:
        syscalls.syscall(name, *args)

    return perform


def pinned(fd: int) -> bytes:
    """A path to exactly that descriptor's file. See `stand_in.become`."""
    return b"%d" % fd
