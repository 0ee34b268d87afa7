"""One change to the file system, with what is needed to check it and to take it back.

A run's steps are in the order in which they happened. Paths are absolute and have no symlinks, as
they were at that step. `device` and `inode` identify a file until its last name is deleted.
"""

import enum
import stat
from typing import NamedTuple


class StepKind(enum.IntEnum):
    # `after` is at `path`, where nothing was. A file is made empty, and a folder too.
    # For a symlink `other` is its target.
    CREATE = 1
    # `after` has got the name `path`, beside the name `other`. If that is skipped it is left out,
    # and `after` is hashed.
    LINK = 2
    # `before` has lost the name `path`; a folder was empty. For a symlink `other` is its target.
    # For a file with more links it is its `struct file_handle`, where the file system has those.
    DELETE = 3
    # `before` has moved, with all that it holds, from `path` to `other`, where nothing was. What a
    # rename replaces has a DELETE first. Contents are not hashed.
    RENAME = 4
    # `before` at `path` and `after` at `other` have swapped names.
    EXCHANGE = 5
    # The file's contents have changed. With no `after.sha256`, nobody knows to what.
    WRITE = 6
    # The file has grown from `before.size`. `after.sha256` is of the added bytes alone.
    APPEND = 7
    # Its mode or owner has changed. Contents are not hashed.
    ATTRIBUTES = 8
    # In a journal alone: a file is about to be written, and a WRITE or APPEND will follow.
    OPEN = 9
    OPEN_TO_APPEND = 10
    # In a journal alone: nothing follows.
    END = 11
    # By an undo alone: the file was cut to `after.size`. `before.sha256` is of the bytes cut off.
    CUT = 12
    # In a journal alone: `other` is the `extended` of the step that follows.
    EXTENDED = 13


class Loss(enum.IntEnum):
    """Why a step cannot be taken back."""

    NONE = 0
    OVER_LIMIT = 1  # the file is larger than `max_size`, or than what was left of it
    DISK_FULL = 2
    UNREADABLE = 3
    EXTENDED_ATTRIBUTES = 4  # or inode flags, changed in place
    UNSEEN = 5  # the kernel recorded a change that the warden did not see
    DEVICE = 6  # never in a journal: the mode of what was deleted tells


DEVICES = (stat.S_IFCHR, stat.S_IFBLK)


class FileState(NamedTuple):
    mode: int  # with the type
    uid: int
    gid: int
    links: int
    device: int
    inode: int
    size: int
    mtime: int  # in nanoseconds
    # A `before` with a hash is kept, unless its step has a loss. An `after` may be, for diffs.
    sha256: str | None = None
    moved: int = 0  # its number, if the file itself was moved to the shelf and is hashed there


class Step(NamedTuple):
    kind: StepKind
    time: int  # in nanoseconds since 1970
    # The store's numbers of the calls that made it, and 0 for outside calls. There are several if
    # they wrote to one file at once. Then no part of the step can be taken back alone.
    calls: tuple[int, ...]
    path: bytes
    before: FileState | None = None
    after: FileState | None = None
    other: bytes = b""
    loss: Loss = Loss.NONE
    extended: bytes = b""  # the attributes of what a DELETE removes; see `extended.py`
