"""Puts steps and contents on the run's shelf, within its budget and short of a full disk."""

import contextlib
import errno
import fcntl
import hashlib
import os
from collections.abc import Iterator

from agentwatch.core.linux import syscalls
from agentwatch.core.linux.credentials import Credentials
from agentwatch.sandbox.warden.holds.change import pinned
from agentwatch.sandbox.warden.native.shared import shared, take_unwritten
from agentwatch.sandbox.warden.stand_in import with_reserve
from agentwatch.undo.file_states import handle_of
from agentwatch.undo.keeping import journal
from agentwatch.undo.keeping.shelves import EMPTY, MOVED, PARTIAL, Shelf, digest_of
from agentwatch.undo.steps import FileState, Loss, Step

SMALL = 1 << 20  # such a file is read in one piece, and may use the last tenth of the budget

_MOST_LEFT_FREE = 256 << 20  # on the state folder's disk; or a twentieth of it, if that is less
_MAX_BACKLOG = 16 << 20  # of steps that a full disk has not taken
_SMALL_REMEMBERED = 4096
_FICLONE = 0x40049409


class Stash:
    """Made by root. Then the agent's equals use it, and so `incoming` is theirs until `close`."""

    def __init__(self, shelf: Shelf, max_size: int, who: Credentials) -> None:
        shelf.create()
        shelf.set_user(who)
        self._journal = os.open(shelf.journal, os.O_WRONLY | os.O_APPEND)
        fcntl.flock(self._journal, fcntl.LOCK_EX)
        self._incoming = os.open(shelf.incoming, os.O_RDONLY | os.O_DIRECTORY)
        os.fchown(self._incoming, who.uid, who.gid)
        self._device, self._handle = os.fstat(self._incoming).st_dev, handle_of(self._incoming)
        self.max_size = max_size
        # Hashes on the shelf. A small file that is forgotten is only copied again.
        self._kept: set[str] = set()
        self._kept_small: set[str] = set()
        shared.incoming = -1  # the same folder, on one of the run's own mounts
        shared.journal, shared.shelf_device, shared.budget = self._journal, self._device, max_size
        shared.last_of_budget, shared.last_of_disk = max_size // 10, _MOST_LEFT_FREE
        shared.empty_hash[:] = bytes.fromhex(EMPTY)
        self._backlog: bytes | None = b""

    def close(self) -> None:
        """By root."""
        os.fchown(self._incoming, 0, 0)
        fcntl.flock(self._journal, fcntl.LOCK_UN)

    def log(self, *steps: Step) -> None:
        if self._backlog is None:
            return
        data = self._backlog + take_unwritten() + b"".join(map(journal.pack, steps))
        with contextlib.suppress(OSError):
            while data:
                data = data[os.write(self._journal, data) :]
        self._backlog = data if len(data) < _MAX_BACKLOG else None
        shared.clogged = bool(data)

    def keep(self, pin: int, state: FileState, start: int = 0) -> tuple[FileState, Loss]:
        """Copies a file, from `start` on. Gives its state with the hash, or else the loss."""
        size = state.size - start
        if not size:
            return state._replace(sha256=EMPTY), Loss.NONE
        if size > SMALL and (loss := self._refusal(size)):
            return state, loss
        try:
            with reading(pin) as fd:
                if size <= SMALL:
                    data = os.pread(fd, size, start)
                    state = state._replace(size=start + len(data), sha256=_digest(data))
                    return state, self._put(data, state.sha256 or "")
                sha256, size = self._copy(fd, start)
                return state._replace(size=start + size, sha256=sha256), Loss.NONE
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            return state, Loss.DISK_FULL if is_full else Loss.UNREADABLE

    def move(self, folder: int, name: bytes, state: FileState) -> int:
        """Deletes a file by moving it here, which takes the same rights. Gives its number, or 0."""
        if state.device != self._device or not self._handle or self._refusal(state.size):
            return 0
        for _ in range(2):
            try:
                if shared.incoming < 0:
                    shared.incoming = self._incoming_on_mount_of(folder)
                there = MOVED % (shared.moved + 1)
                os.rename(name, there, src_dir_fd=folder, dst_dir_fd=shared.incoming)
            except OSError as error:
                if error.errno != errno.EXDEV or shared.incoming < 0:
                    break
                os.close(shared.incoming)
                shared.incoming = -1
            else:
                shared.budget -= state.size
                shared.moved += 1
                return int(shared.moved)
        return 0

    def _incoming_on_mount_of(self, folder: int) -> int:
        """No rename crosses mounts, and the run's own hide the state folder."""
        with reading(folder) as mount:
            flags = os.O_PATH | os.O_CLOEXEC
            return with_reserve(syscalls.syscall, "open_by_handle_at", mount, self._handle, flags)

    def _refusal(self, size: int) -> Loss:
        if size > shared.budget - (shared.last_of_budget if size > SMALL else 0):
            return Loss.OVER_LIMIT
        disk = os.fstatvfs(self._incoming)
        spared = min(_MOST_LEFT_FREE, disk.f_blocks * disk.f_frsize // 20)
        return Loss.DISK_FULL if disk.f_bavail * disk.f_frsize - size < spared else Loss.NONE

    def _put(self, data: bytes, sha256: str) -> Loss:
        if sha256 == EMPTY or sha256 in self._kept_small:
            return Loss.NONE
        if loss := self._refusal(len(data)):
            return loss
        with self._partial() as copy:
            if os.write(copy, data) < len(data):
                return Loss.DISK_FULL
            self._name(sha256, len(data))
        return Loss.NONE

    def _copy(self, source: int, start: int) -> tuple[str, int]:
        """The copy is what gets hashed, as the file may be changing."""
        with self._partial() as copy:
            try:
                if start:
                    raise OSError
                fcntl.ioctl(copy, _FICLONE, source)
            except OSError:
                end = os.fstat(source).st_size
                while start < end and (sent := os.sendfile(copy, source, start, end - start)):
                    start += sent
            sha256, size = digest_of(copy), os.fstat(copy).st_size
            if sha256 not in self._kept:
                self._name(sha256, size)
            return sha256, size

    @contextlib.contextmanager
    def _partial(self) -> Iterator[int]:
        fd = os.open(PARTIAL, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=self._incoming)
        try:
            yield fd
        finally:
            os.close(fd)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(PARTIAL, dir_fd=self._incoming)

    def _name(self, sha256: str, size: int) -> None:
        os.rename(PARTIAL, sha256, src_dir_fd=self._incoming, dst_dir_fd=self._incoming)
        if len(self._kept_small) >= _SMALL_REMEMBERED:
            self._kept_small.clear()
        (self._kept if size > SMALL else self._kept_small).add(sha256)
        shared.budget -= size


@contextlib.contextmanager
def reading(pin: int) -> Iterator[int]:
    """Also a file that its owner may only write. No lease can make it wait."""
    fd = with_reserve(os.open, pinned(pin), os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield fd
    finally:
        os.close(fd)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
