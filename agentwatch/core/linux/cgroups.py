"""Cgroups of the v2 hierarchy, on a unified or a hybrid system."""

import contextlib
import errno
import os
import select
import struct
import time
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import mountinfo, syscalls
from agentwatch.core.paths import beneath, rebase

_ROOT_ID = 1
_FILEID_KERNFS = 0xFE
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC


def own() -> str:
    """The folder of this process's cgroup."""
    if folder := folder_of(name_of("self")):
        return folder
    raise AgentwatchError(
        "cgroup v2 is not mounted, and a run needs a cgroup of its own. Mount it with "
        "`sudo mkdir -p /run/cgroup2 && sudo mount -t cgroup2 none /run/cgroup2`"
    )


def name_of(pid: int | str) -> str:
    """A process's cgroup as /proc names it. Empty where cgroup v2 has never been mounted."""
    with open(f"/proc/{pid}/cgroup", "rb") as table:
        return next((os.fsdecode(line[3:-1]) for line in table if line.startswith(b"0::")), "")


def folder_of(name: str) -> str | None:
    for mount in reversed(mountinfo.read()):
        if mount.kind == "cgroup2" and name and beneath(name, mount.root):
            folder = rebase(name, mount.root, mount.point)
            if os.path.exists(folder + "/cgroup.controllers"):
                return folder
    return None


def create(parent: str, name: str) -> "Cgroup":
    path = os.path.join(parent, name)
    try:
        os.mkdir(path, 0o755)
    except OSError as error:
        raise AgentwatchError(
            f"cannot make the cgroup {path}: {error.strerror}. It takes root and a writable "
            "cgroup v2 mount (in a container: --privileged)"
        ) from None
    return Cgroup(path)


class Cgroup:
    """A cgroup with all those beneath it. One that is gone counts as empty."""

    def __init__(self, path: str) -> None:
        self.path = path

    @cached_property
    def id(self) -> int:
        """The number by which BPF programs know it."""
        return os.stat(self.path).st_ino

    @cached_property
    def level(self) -> int:
        """Its depth below the true root, which a cgroup namespace or a bind mount may hide."""
        top, depth = os.path.realpath(self.path), 0
        while not os.path.ismount(top):
            top, depth = os.path.dirname(top), depth + 1
        return depth + _hidden_depth(top)

    @cached_property
    def name(self) -> str | None:
        """As /proc gives it. None if the path lies in no mount of cgroup v2."""
        found = (each for each in reversed(mountinfo.read()) if beneath(self.path, each.point))
        mount = max(found, key=lambda each: len(each.point), default=None)
        if not mount or mount.kind != "cgroup2":
            return None
        return rebase(self.path, mount.point, mount.root)

    def exists(self) -> bool:
        return os.path.isdir(self.path)

    def holds(self, pid: int) -> bool:
        return bool(self.name and beneath(name_of(pid), self.name))

    def take(self, pid: int) -> None:
        self._write("cgroup.procs", b"%d" % pid)

    def pids(self) -> list[int]:
        found: list[int] = []
        for folder, _, _ in os.walk(self.path):
            with contextlib.suppress(OSError), open(folder + "/cgroup.procs", "rb") as procs:
                found += map(int, procs)
        return found

    def cpu_microseconds(self) -> int:
        """What its processes have used so far."""
        with contextlib.suppress(OSError), open(self.path + "/cpu.stat", "rb") as figures:
            return int(figures.readline().split()[1])
        return 0

    def populated(self) -> bool:
        return not self.wait_empty(0)

    def wait_empty(self, timeout: float) -> bool:
        """Whether the last process left within `timeout` seconds."""
        deadline = time.monotonic() + timeout
        try:
            with open(self.path + "/cgroup.events", "rb", buffering=0) as events:
                change = select.poll()
                change.register(events, select.POLLPRI)
                while b"populated 1" in os.pread(events.fileno(), 256, 0):
                    left = deadline - time.monotonic()
                    if left <= 0:
                        return False
                    change.poll(left * 1000)
        except OSError as error:
            _raise_unless_gone(error)
        return True

    def kill(self) -> None:
        """Send SIGKILL to every process. The kernel sees to it that no fork escapes."""
        self._write("cgroup.kill", b"1")

    def freeze(self, frozen: bool) -> None:
        self._write("cgroup.freeze", b"%d" % frozen)

    def remove(self, timeout: float = 10) -> None:
        """Kill what is left, wait for it to go, and remove the folders."""
        if self.populated():
            self.kill()
            self.wait_empty(timeout)
        for folder, _, _ in os.walk(self.path, topdown=False):
            try:
                os.rmdir(folder)
            except OSError as error:
                _raise_unless_gone(error)

    def _write(self, name: str, value: bytes) -> None:
        try:
            fd = os.open(f"{self.path}/{name}", os.O_WRONLY)
            try:
                os.write(fd, value)
            finally:
                os.close(fd)
        except OSError as error:
            _raise_unless_gone(error)


class BorrowedCgroup(Cgroup):
    """Someone else's. Its path may later name another, as when a service restarts."""

    def __init__(self, path: str, known_id: int, boot: str) -> None:
        super().__init__(path)
        self.id, self._is_of_this_boot = known_id, boot == boot_id()

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "BorrowedCgroup":
        return cls(stored["cgroup"], stored["id"], stored["boot"])

    def exists(self) -> bool:
        with contextlib.suppress(OSError):
            return self._is_of_this_boot and os.stat(self.path).st_ino == self.id
        return False

    def holds(self, pid: int) -> bool:
        return super().holds(pid) and self.exists()

    def pids(self) -> list[int]:
        return super().pids() if self.exists() else []

    def wait_empty(self, timeout: float) -> bool:
        return not self.exists() or super().wait_empty(timeout)

    def remove(self, timeout: float = 10) -> None:
        """That is for its owner to do."""

    def _write(self, name: str, value: bytes) -> None:
        if self.exists():
            super()._write(name, value)


@cache
def boot_id() -> str:
    """The ids of cgroups start afresh at each boot."""
    with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
        return file.read().strip()


def _raise_unless_gone(error: OSError) -> None:
    if error.errno not in (errno.ENOENT, errno.ENODEV):
        raise error


def _hidden_depth(top: str) -> int:
    """How far the top of a cgroup mount is from the root, which only a file handle can reach."""
    wanted = os.stat(top).st_ino
    if wanted == _ROOT_ID:
        return 0
    with contextlib.ExitStack() as stack:
        mount = os.open(top, _FOLDER)
        stack.callback(os.close, mount)
        handle = struct.pack("IiQ", 8, _FILEID_KERNFS, _ROOT_ID)
        with contextlib.suppress(OSError):
            root = syscalls.syscall("open_by_handle_at", mount, handle, _FOLDER)
            stack.callback(os.close, root)
            for folder, _, _, fd in os.fwalk(".", dir_fd=root):
                if os.fstat(fd).st_ino == wanted:
                    return folder.count("/")
    raise AgentwatchError(
        f"cannot tell where {top} lies in the machine's cgroups. "
        "In a container, share the host's cgroup namespace (--cgroupns=host)"
    )
