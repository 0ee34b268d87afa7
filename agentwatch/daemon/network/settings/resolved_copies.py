"""Keeps a run's copies of systemd-resolved's files up to date.

A run has copies in place of that folder, which also holds the service's sockets. On many machines
/etc/resolv.conf leads there.
"""

import contextlib
import os
import struct

from agentwatch.core.linux import mountinfo, syscalls
from agentwatch.core.threads import on_new_thread
from agentwatch.daemon.network.settings import rooted

FOLDER = "/run/systemd/resolve"
_FILES = ("stub-resolv.conf", "resolv.conf")
_OPEN_TREE_CLONE = 0x1
_CLEAR_READ_ONLY = struct.pack("QQQQ", 0, 0x1, 0, 0)


class ResolvedCopies:
    """`root` is the run's, and remains the caller's. The rest is closed with `resources`."""

    def __init__(self, init: int, root: int, resources: contextlib.ExitStack) -> None:
        self._root = root
        self._machine: int | None = None
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if rooted.locate(root, FOLDER, stack) is not None and _has_copies(init):
                self._mounts = os.open(f"/proc/{init}/ns/mnt", os.O_RDONLY)
                resources.callback(os.close, self._mounts)
                self._machine = os.open(f"/proc/{_parent(init)}/root", os.O_PATH)
                resources.callback(os.close, self._machine)

    def originals(self, stack: contextlib.ExitStack) -> dict[str, int]:
        if self._machine is None:
            return {}
        found = {name: rooted.locate(self._machine, f"{FOLDER}/{name}", stack) for name in _FILES}
        return {name: located for name, located in found.items() if located is not None}

    def update(self, originals: dict[str, int]) -> None:
        for name, original in originals.items():
            with contextlib.ExitStack() as stack:
                copy = rooted.locate(self._root, f"{FOLDER}/{name}", stack)
                if (wanted := rooted.content(original)) != rooted.content(copy):
                    self._write(name, wanted)

    def _write(self, name: str, content: bytes) -> None:
        """In place, as a Landlock rule may hold the file."""
        with contextlib.ExitStack() as stack:
            folder = on_new_thread(self._writable_folder)
            stack.callback(os.close, folder)
            file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, dir_fd=folder)
            stack.callback(os.close, file)
            os.fchmod(file, 0o644)
            # One write leaves nothing of the old text for a reader to find.
            os.write(file, content.ljust(os.fstat(file).st_size, b"\n"))
            os.ftruncate(file, len(content))

    def _writable_folder(self) -> int:
        """A second mount of the copies, which is attached nowhere. The run's stays read-only."""
        syscalls.unshare(syscalls.CLONE_FS)
        syscalls.setns(self._mounts, syscalls.CLONE_NEWNS)
        flags = _OPEN_TREE_CLONE | os.O_CLOEXEC
        folder = syscalls.syscall("open_tree", syscalls.AT_FDCWD, FOLDER, flags)
        try:
            change = _CLEAR_READ_ONLY, len(_CLEAR_READ_ONLY)
            syscalls.syscall("mount_setattr", folder, "", syscalls.AT_EMPTY_PATH, *change)
        except OSError:
            os.close(folder)
            raise
        return folder


def _has_copies(init: int) -> bool:
    with open(f"/proc/{init}/mountinfo", "rb") as table:
        ours = mountinfo.parse(line for line in table if b" - tmpfs agentwatch " in line)
    return any(mount.point == FOLDER for mount in ours)


def _parent(pid: int) -> int:
    """The run's supervisor, which has the mounts that the run was started from."""
    with open(f"/proc/{pid}/stat", "rb") as status:
        return int(status.read().rpartition(b")")[2].split()[1])
