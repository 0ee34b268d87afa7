"""Makes the disk what the overlay says, as the run's user, with each step in the ledger first."""

import contextlib
import errno
import os
import stat
from collections import defaultdict
from collections.abc import Iterator

from agentwatch.core.linux import syscalls
from agentwatch.undo import extended
from agentwatch.undo.file_states import handle_of, state_of
from agentwatch.undo.keeping.shelves import EMPTY
from agentwatch.undo.restore import barriers, rights
from agentwatch.undo.restore.contents import ContentsReader, size_of
from agentwatch.undo.restore.difference import DiskDifference
from agentwatch.undo.restore.ledger import UndoLedger, write_all
from agentwatch.undo.restore.overlay import (
    ChangedMeanwhile,
    Contents,
    Inode,
    Overlay,
    Slot,
    check_is,
    joined,
    path_to,
)
from agentwatch.undo.steps import FileState, StepKind

_HOLE = bytes(1 << 20)
_RENAME_NOREPLACE = 1
_AT_SYMLINK_FOLLOW = 0x400


class Restorer:
    """As it goes on, each inode's `slots` say where it is now. `at` is the path being worked on."""

    def __init__(
        self,
        overlay: Overlay,
        reader: ContentsReader,
        difference: DiskDifference,
        ledger: UndoLedger,
    ) -> None:
        self._overlay, self._reader = overlay, reader
        self._difference, self._ledger = difference, ledger
        self._kept: dict[tuple[Inode, int], str] = {}  # by file, and from where on
        self._leaving = {slot: inode for slot, inode, _ in difference.departures}
        self._spare: dict[Inode, list[Slot]] = defaultdict(list)  # its names that are to go
        for slot, inode in self._leaving.items():
            self._spare[inode].append(slot)
        self._arriving = {inode for _, inode, _ in difference.arrivals}
        self._made: dict[Inode, int] = {}  # with their inode numbers
        self.at = b""

    def keep(self) -> None:
        """Changes nothing."""
        for inode, start in barriers.to_keep(self._difference):
            self._keep(inode, start)
        self._ledger.sync()

    def apply(self) -> None:
        difference = self._difference
        opened = [inode for inode in barriers.to_write_in(difference) if self._open_up(inode)]
        # A file's other links may be unknown, so it is changed while it has a name that is known.
        in_place = dict.fromkeys((*difference.rewritten, *difference.adjusted))
        placed, rewritten = {inode for _, inode, _ in difference.tree}, set(difference.rewritten)
        for inode in (each for each in in_place if each not in placed):
            self._finish(inode, inode in rewritten)
            if inode in rewritten:
                with self._pinning(inode) as pin:
                    inode.found = state_of(os.fstat(pin))
                self._keep(inode, 0)
        for slot, inode, _ in difference.arrivals:
            self._arrive(slot, inode)
        for slot in sorted(self._leaving, key=lambda slot: -_path(slot).count(b"/")):
            self._delete(slot)
        due = {*in_place, *opened, *(i for i in self._arriving if not i.found)}
        for _, inode, _ in reversed(difference.tree):
            if inode in due:
                due.remove(inode)
                self._finish(inode, inode in rewritten)

    def _keep(self, inode: Inode, start: int) -> None:
        with self._pinning(inode) as pin:
            chunks = self._reader.chunks(inode.as_found or (), start)
            self._kept[inode, start] = self._ledger.keep(chunks)
            _check_unchanged(inode, pin)

    def _open_up(self, inode: Inode) -> bool:
        """The agent may have closed what it made."""
        with self._pinning(inode) as pin:
            if barriers.may_write(inode, pin):
                return False
            now = state_of(os.fstat(pin))
            opened = now._replace(mode=now.mode | (0o700 if inode.is_folder else 0o200))
            self._ledger.log(StepKind.ATTRIBUTES, self.at, now, opened)
            os.chmod(path_to(pin), stat.S_IMODE(opened.mode))
        return True

    def _arrive(self, slot: Slot, inode: Inode) -> None:
        if other := self._leaving.get(slot):
            if other.is_folder or other in self._arriving:
                aside = Slot(slot.folder, b".agentwatch-undo-" + os.urandom(6).hex().encode())
                self._rename(slot, aside)
                self._leaving[aside] = other
                self._spare[other].append(aside)
            else:
                self._delete(slot)
        if self._spare.get(inode):
            self._rename(self._spare[inode][-1], slot)
        elif inode.found or inode.slots:
            self._link(inode, slot)
        else:
            self._create(inode, slot, replaces=other is not None)

    def _create(self, inode: Inode, slot: Slot, replaces: bool) -> None:
        self.at, folder, state = _path(slot), self._overlay.folder_fd(slot.folder), inode.state
        mode = state.mode & 0o777 if state[1:3] == (os.geteuid(), os.getegid()) else 0o600
        mode = inode.kind | (mode | 0o700 if inode.is_folder else mode)
        made = FileState(mode, os.geteuid(), os.getegid(), 1, 0, 0, 0, 0)
        if inode.is_file:
            made = made._replace(sha256=EMPTY)
        self._ledger.log(StepKind.CREATE, self.at, None, made, inode.target)
        if inode.is_folder:
            os.mkdir(slot.name, stat.S_IMODE(mode), dir_fd=folder)
        elif inode.kind == stat.S_IFLNK:
            os.symlink(inode.target, slot.name, dir_fd=folder)
        elif not inode.is_file:
            os.mknod(slot.name, mode, dir_fd=folder)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with _opened(slot.name, flags, stat.S_IMODE(mode), folder) as fd:
                if inode.contents:
                    self._write(fd, EMPTY, inode.contents)
                # Other contents under an old time would look up to date to `make`.
                if not replaces:
                    os.utime(fd, ns=(state.mtime, state.mtime))
                self._made[inode] = os.fstat(fd).st_ino
        if inode not in self._made:
            self._made[inode] = os.lstat(slot.name, dir_fd=folder).st_ino
        inode.slots.append(slot)

    def _link(self, inode: Inode, slot: Slot) -> None:
        with self._pinning(inode) as pin:
            other, self.at = self.at if inode.slots else b"", _path(slot)
            state = state_of(os.fstat(pin))
            self._ledger.log(
                StepKind.LINK, self.at, None, state._replace(links=state.links + 1), other
            )
            folder = self._overlay.folder_fd(slot.folder)
            link = syscalls.AT_FDCWD, path_to(pin), folder, slot.name, _AT_SYMLINK_FOLLOW
            syscalls.syscall("linkat", *link)
        inode.slots.append(slot)

    def _rename(self, old: Slot, new: Slot) -> None:
        self.at, inode = _path(old), self._forget(old)
        with _opened(path_to(self._overlay.folder_fd(old.folder)), os.O_PATH) as source:
            state = state_of(os.lstat(old.name, dir_fd=source))
            self._ledger.log(StepKind.RENAME, self.at, state, other=_path(new))
            _rename_to_free_name(source, old.name, self._overlay.folder_fd(new.folder), new.name)
        inode.slots.append(new)

    def _delete(self, slot: Slot) -> None:
        self.at, inode = _path(slot), self._forget(slot)
        folder = self._overlay.folder_fd(slot.folder)
        with _opened(slot.name, os.O_PATH | os.O_NOFOLLOW, 0, folder) as pin:
            state, other = state_of(os.fstat(pin)), inode.target
            check_is(inode, pin)
            if inode.is_file:
                _check_unchanged(inode, pin)
                state = state._replace(sha256=self._kept[inode, 0])
                other = handle_of(pin) if state.links > 1 else b""
            has_any = inode.is_file or inode.is_folder
            packed = rights.looking(extended.read, path_to(pin)) if has_any else b""
        self._ledger.log(StepKind.DELETE, self.at, state, None, other, extended.fitted(packed))
        (os.rmdir if inode.is_folder else os.unlink)(slot.name, dir_fd=folder)

    def _forget(self, slot: Slot) -> Inode:
        inode = self._leaving.pop(slot)
        inode.slots.remove(slot)
        self._spare[inode].remove(slot)
        return inode

    def _finish(self, inode: Inode, rewrite: bool) -> None:
        with self._pinning(inode) as pin:
            if rewrite:
                self._rewrite(inode, pin)
            elif inode.is_folder and not inode.found and inode.state.mtime:
                os.utime(path_to(pin), ns=(inode.state.mtime, inode.state.mtime))
            self._set_attributes(inode, pin)

    def _rewrite(self, inode: Inode, pin: int) -> None:
        _check_unchanged(inode, pin)
        contents, stays = inode.contents, barriers.stays_of(inode)
        assert contents is not None and inode.found
        with _opened(path_to(pin), os.O_WRONLY | os.O_NONBLOCK) as fd:
            if not stays:
                self._write(fd, self._kept[inode, 0], contents)
                return
            if stays < inode.found.size:
                before = state_of(os.fstat(fd))._replace(sha256=self._kept[inode, stays])
                after = before._replace(size=stays, sha256=None)
                self._ledger.log(StepKind.CUT, self.at, before, after)
                os.ftruncate(fd, stays)
            if contents[1:]:
                self._write(fd, None, contents[1:])

    def _write(self, fd: int, held: str | None, contents: Contents) -> None:
        """In place of the contents with the hash `held`, or else after what the file has."""
        before = state_of(os.fstat(fd))._replace(sha256=held)
        start = 0 if held else before.size
        after = before._replace(
            size=start + size_of(contents), sha256=self._reader.sha256(contents)
        )
        self._ledger.log(StepKind.WRITE if held else StepKind.APPEND, self.at, before, after)
        if before.size > start:
            os.ftruncate(fd, start)
        os.lseek(fd, start, os.SEEK_SET)
        for chunk in self._reader.chunks(contents):
            if chunk == _HOLE:  # a sparse file stays one
                os.ftruncate(fd, os.lseek(fd, len(chunk), os.SEEK_CUR))
            else:
                write_all(fd, chunk)

    def _set_attributes(self, inode: Inode, pin: int) -> None:
        now, (mode, uid, gid) = state_of(os.fstat(pin)), inode.state[:3]
        if inode.is_file and (mode, uid, gid) != now[:3]:
            # The user has had it in hand, so it must not come to run with another's rights.
            mode &= ~(stat.S_ISUID if uid != os.geteuid() else 0)
            mode &= ~(stat.S_ISGID if gid not in (os.getegid(), *os.getgroups()) else 0)
        is_new = not inode.found and (inode.is_file or inode.is_folder)
        inherited = extended.acls(path_to(pin)) if is_new else []  # from its folder
        if (mode, uid, gid) != now[:3]:
            after = now._replace(mode=mode, uid=uid, gid=gid)
            self._ledger.log(StepKind.ATTRIBUTES, self.at, now, after)
        elif not inode.extended and not inherited:
            return
        with rights.holding(rights.GIVE_BACK | rights.SHELVE if now.uid == os.geteuid() else 0):
            for name in inherited:
                os.removexattr(path_to(pin), name)
            extended.write(path_to(pin), inode.extended)
            if (uid, gid) != now[1:3]:
                syscalls.syscall("fchownat", pin, b"", uid, gid, syscalls.AT_EMPTY_PATH)
            if inode.kind != stat.S_IFLNK:
                os.chmod(path_to(pin), stat.S_IMODE(mode))

    @contextlib.contextmanager
    def _pinning(self, inode: Inode) -> Iterator[int]:
        self.at = inode.path_on_disk()
        with self._overlay.pinning(inode) as pin:
            check_is(inode, pin)
            if inode in self._made and os.fstat(pin).st_ino != self._made[inode]:
                raise ChangedMeanwhile
            yield pin


def _path(slot: Slot) -> bytes:
    return joined(slot.folder.path_on_disk(), slot.name)


def _check_unchanged(inode: Inode, pin: int) -> None:
    status, found = os.fstat(pin), inode.found
    if found and (status.st_size, status.st_mtime_ns) != (found.size, found.mtime):
        raise ChangedMeanwhile


def _rename_to_free_name(source: int, old: bytes, destination: int, new: bytes) -> None:
    try:
        syscalls.syscall("renameat2", source, old, destination, new, _RENAME_NOREPLACE)
    except OSError as error:
        if error.errno != errno.EINVAL:  # NFS and FUSE may lack the flag
            raise
        if os.access(new, os.F_OK, dir_fd=destination, follow_symlinks=False):
            raise ChangedMeanwhile from None
        os.rename(old, new, src_dir_fd=source, dst_dir_fd=destination)


@contextlib.contextmanager
def _opened(
    path: str | bytes, flags: int, mode: int = 0, folder: int | None = None
) -> Iterator[int]:
    fd = os.open(path, flags, mode, dir_fd=folder)
    try:
        yield fd
    finally:
        os.close(fd)
