"""Ignore marks: an open that every scope may make should not wait for the warden each time.

A folder gets one if every scope may read all that it holds now, else each such file gets its own.
All marks go when a name that some scope may not read appears beside them.

A folder can be made ready for its mark before the run reads there. The mark still waits for a
read, or for a sweep: a notice of a name that was made outside the run comes a moment late.
"""

import contextlib
import ctypes
import fcntl
import os
import select
import stat
import struct
import termios
import threading
import time
from collections.abc import Iterable, Iterator
from typing import NoReturn

from agentwatch.core.linux import syscalls
from agentwatch.kernel import questions as q
from agentwatch.kernel.questions import KernelJudge, Subject
from agentwatch.sandbox.warden.fanotify import ON_CHILD, ON_FOLDER, OPEN_PERM, Fanotify
from agentwatch.sandbox.warden.holds.change import Change, pinned
from agentwatch.sandbox.warden.native import covering
from agentwatch.sandbox.warden.native.covering import CoveredFolder, Identity, IgnoreLock

# Watches count against root's limit, which the machine's services share. Past these, start afresh.
MAX_WATCHES = 2048
MAX_MARKS = 32768
_SWEEP = 8  # once the run has read in so many ready folders, all of them get their marks
# Listing this much of a folder costs about as much as one open that waits.
_BYTES_AN_OPEN = 4096
_NOTICE_PAUSE = 0.005  # most notices are of the run's own changes, and are cheaper in batches
_IN_MOVED_TO, _IN_CREATE, _IN_MOVE_SELF, _IN_OVERFLOW, _IN_GONE = 0x80, 0x100, 0x800, 0x4000, 0x8000
NEW_NAMES = _IN_CREATE | _IN_MOVED_TO | _IN_MOVE_SELF
_WITH_ITS_FILES = OPEN_PERM | ON_FOLDER | ON_CHILD
_NOTICE = struct.Struct("iI4xI")
_DIRENT = struct.Struct("=16xHx")  # its size. The inode is left at 0, and the name follows.
_NAMES_AT_ONCE = q.LISTING_BYTES // (_DIRENT.size + 256)


class IgnoreMarks:
    def __init__(self, group: Fanotify, judge: KernelJudge, cwd: str) -> None:
        self._group, self._judge = group, judge
        # People save files here while an agent runs, and a notice of that comes a moment late.
        self._never_whole = os.fsencode(cwd)
        self._notices = syscalls.syscall("inotify_init1", os.O_CLOEXEC)
        covering.set_up(self._notices, self._never_whole)
        self._lock = IgnoreLock(self._adopt, self._room_for_library)
        self._pauses = 0
        self.epoch = 0  # changes whenever an earlier verdict may no longer hold
        self._covered: set[Identity] = set()  # what has a mark, and folders of files that have one
        self._mixed: set[Identity] = set()  # folders whose files are marked one by one
        self._waits: dict[Identity, int] = {}  # in folders that are large to list
        self._watched: dict[int, tuple[bytes, Identity]] = {}
        self._ready: dict[Identity, int] = {}  # pins of folders that lack only their mark
        self._ready_read = 0
        self._just_marked: Identity | None = None
        self._buffer = ctypes.create_string_buffer(q.LISTING_BYTES)
        self.dropped = threading.Event()

    def consider(self, fd: int, epoch: int) -> None:
        """Every scope may read this file, as the judge said in that epoch."""
        path = os.path.dirname(os.readlink(pinned(fd)))
        with self._lock:
            if len(self._watched) >= MAX_WATCHES or len(self._covered) >= MAX_MARKS:
                self.drop_all()
            identity = _identity(os.stat(path))
            if identity in self._ready:
                self._catch_up()  # its listing may be old
            if self._pauses or epoch != self.epoch:
                return
            if identity in self._ready:
                self._ready_read += 1
                for each in list(self._ready) if self._ready_read >= _SWEEP else [identity]:
                    self._mark_ready(each)
            elif identity == self._just_marked:  # this open came while the folder was listed
                self._just_marked = None
            elif identity in self._mixed or self._is_mixed(path):
                self._cover_file(fd)

    def make_ready(self, path: bytes) -> bool:
        """Whether the folder can be listed without a wait, and those in it may be worth a try."""
        with _folder(path) as (folder, about), self._lock:
            identity = _identity(about)
            if self._pauses or len(self._watched) >= MAX_WATCHES // 2:
                return False
            answer = self._survey(folder, b"")
            if not answer or identity in self._covered:
                return bool(answer)
            self._watch(path, folder, identity)  # also for a move, which would outdate the answer
            if self._take_stock(path, folder, identity, answer):
                self._ready[identity] = os.dup(folder)
                if self._ready_read >= _SWEEP:
                    self._mark_ready(identity)
            return True

    def _adopt(self, folder: CoveredFolder) -> None:
        identity, watch, path = folder
        self._covered.add(identity)
        if watch >= 0:
            self._watched[watch] = path, identity

    def _room_for_library(self) -> int:
        room = min(MAX_WATCHES - len(self._watched), MAX_MARKS - len(self._covered))
        return 0 if self._pauses else room

    def _mark_ready(self, identity: Identity) -> None:
        folder = self._ready.pop(identity)
        try:
            self._group.ignore(pinned(folder), _WITH_ITS_FILES)
        finally:
            os.close(folder)

    def _is_mixed(self, path: bytes) -> bool:
        """False if the folder has got a mark for all its files, or is too large to list yet."""
        with _folder(path) as (folder, about):
            identity = _identity(about)
            waits = self._waits[identity] = self._waits.get(identity, 0) + 1
            patient = waits < about.st_size // _BYTES_AN_OPEN
            answer = self._survey(folder, b"")
            if answer & q.A_LOOK_INSIDE or not answer & q.A_COMMON:
                if patient:
                    return False
                self._watch(path, folder, identity)
            if not self._take_stock(path, folder, identity, answer):
                return True
            self._group.ignore(pinned(folder), _WITH_ITS_FILES)
            self._just_marked = identity
            return False

    def _cover_file(self, fd: int) -> None:
        status = os.fstat(fd)
        is_folder = stat.S_ISDIR(status.st_mode)
        # A mark would hold under a file's other names too. An empty file is most often a new one.
        if is_folder or (status.st_nlink == 1 and status.st_size):
            self._group.ignore(pinned(fd), OPEN_PERM | ON_FOLDER if is_folder else OPEN_PERM)
            self._covered.add(_identity(status))

    def drop_all(self) -> None:
        with self._lock:
            self.epoch += 1
            if self._covered:
                self._group.stop_ignoring()
            for watch in self._watched:
                with contextlib.suppress(OSError):
                    syscalls.syscall("inotify_rm_watch", self._notices, watch)
            for folder in self._ready.values():
                os.close(folder)
            for table in (self._covered, self._mixed, self._waits, self._watched, self._ready):
                table.clear()
            covering.leave_none_to_python()
            self._ready_read, self._just_marked = 0, None
            self.dropped.set()

    @contextlib.contextmanager
    def kept_off(self, change: Change | None = None) -> Iterator[None]:
        """No mark covers what the change touches while it is made. With none, no mark at all."""
        with self._lock:
            self._pauses += 1
            self.epoch += 1
            if change is None or change.moves or self._covers(change):
                self.drop_all()
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                self.epoch += 1

    def follow_changes(self) -> NoReturn:
        """Judges the names that appear in watched folders, also from outside the run."""
        notices = select.poll()
        notices.register(self._notices, select.POLLIN)
        while True:
            notices.poll()
            self._catch_up()
            time.sleep(_NOTICE_PAUSE)

    def _catch_up(self) -> None:
        """With the notices that have come so far. A flood of later ones does not keep it."""
        with self._lock:
            (size,) = struct.unpack("i", fcntl.ioctl(self._notices, termios.FIONREAD, bytes(4)))
            if size:
                self._judge_notices(os.read(self._notices, size))

    def _judge_notices(self, data: bytes) -> None:
        new: dict[int, list[bytes]] = {}
        for watch, mask, name in _notices(data):
            if mask & _IN_GONE:
                self._watched.pop(watch, None)
            elif mask & _IN_OVERFLOW or (mask & _IN_MOVE_SELF and watch in self._watched):
                self.drop_all()
            else:
                new.setdefault(watch, []).append(name)
        for watch, names in new.items():
            if watch in self._watched and not self._stays_common(watch, names):
                self.drop_all()

    def _take_stock(self, path: bytes, folder: int, identity: Identity, answer: int) -> bool:
        """Whether every scope may read all that it holds. `answer` is the judge's, on no names.

        It is watched first, so that no name falls between the watch and the listing.
        """
        self._covered.add(identity)
        covering.leave_to_python(identity)
        if self._is_whole(path, folder, answer):
            return True
        self._mixed.add(identity)
        return False

    def _is_whole(self, path: bytes, folder: int, answer: int) -> bool:
        if not answer & q.A_LOOK_INSIDE:
            return bool(answer & q.A_COMMON)
        if path == self._never_whole:
            return False
        self._group.ignore(pinned(folder), OPEN_PERM | ON_FOLDER)  # or we would wait for us
        parts = _listing(folder, self._buffer)
        return all(self._survey(folder, part) & q.A_COMMON for part in parts)

    def _watch(self, path: bytes, folder: int, identity: Identity) -> None:
        watch = syscalls.syscall("inotify_add_watch", self._notices, pinned(folder), NEW_NAMES)
        self._watched[watch] = path, identity

    def _survey(self, folder: int, listing: bytes) -> int:
        return self._judge.ask(q.ASK_FOLDER, 0, Subject(folder, listing))

    def _stays_common(self, watch: int, names: list[bytes]) -> bool:
        path, identity = self._watched[watch]
        try:
            with _folder(path) as (folder, about):
                if _identity(about) != identity:
                    return False
                if identity in self._mixed:  # a new file asks anyway, but a renamed one may not
                    names = [name for name in names if self._is_marked(folder, name)]
                return all(self._survey(folder, part) & q.A_COMMON for part in _as_listing(names))
        except FileNotFoundError:
            return not self._covered
        except OSError:
            return False

    def _is_marked(self, folder: int, name: bytes) -> bool:
        try:
            return _identity(os.stat(name, dir_fd=folder, follow_symlinks=False)) in self._covered
        except FileNotFoundError:
            return False

    def _covers(self, change: Change) -> bool:
        folders = [os.fstat(fd) for fd in change.folders]
        files = [
            os.fstat(fd) for fd, name in (change.subject, change.other) if name is None and fd >= 0
        ]
        if not folders:  # a write, which may label the file
            with contextlib.suppress(OSError):
                folders = [os.stat(os.path.dirname(os.readlink(pinned(change.subject.fd))))]
        whole = {_identity(folder) for folder in folders} - self._mixed
        return not self._covered.isdisjoint(whole.union(map(_identity, files)))


@contextlib.contextmanager
def _folder(path: bytes) -> Iterator[tuple[int, os.stat_result]]:
    fd = os.open(path, os.O_PATH | os.O_DIRECTORY)
    try:
        yield fd, os.fstat(fd)
    finally:
        os.close(fd)


def _identity(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


def _listing(folder: int, buffer: "ctypes.Array[ctypes.c_char]") -> Iterator[bytes]:
    fd = os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=folder)
    try:
        while size := syscalls.syscall("getdents64", fd, buffer, len(buffer)):
            yield ctypes.string_at(buffer, size)
    finally:
        os.close(fd)


def _as_listing(names: list[bytes]) -> Iterable[bytes]:
    for start in range(0, len(names), _NAMES_AT_ONCE):
        yield b"".join(
            _DIRENT.pack(_DIRENT.size + len(name) + 1) + name + b"\0"
            for name in names[start : start + _NAMES_AT_ONCE]
        )


def _notices(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    at = 0
    while at < len(data):
        watch, mask, size = _NOTICE.unpack_from(data, at)
        at += _NOTICE.size + size
        yield watch, mask, data[at - size : at].rstrip(b"\0")
