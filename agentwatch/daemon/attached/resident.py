"""The process whose files, user and environment an attached run's policy is bound to."""

import contextlib
import os
from collections.abc import Iterable
from typing import NamedTuple

from agentwatch.core.linux.cgroups import Cgroup
from agentwatch.core.linux.credentials import Credentials
from agentwatch.core.paths import beneath, rebase
from agentwatch.core.wire import Message

_START_TIME = 19  # among the fields of /proc/PID/stat that follow the name
_STATE = 0


class Resident(NamedTuple):
    """Its paths are its own, and its ids the machine's."""

    pid: int
    who: Credentials
    own_uid: int  # as it sees that itself
    cwd: str
    command: tuple[str, ...]
    environment: dict[str, str]
    outputs: tuple[str, ...] = ()  # the files behind its stdout and stderr
    root: str = "/"  # beneath its present root, if it has yet to move there


def running(pid: int) -> Resident:
    with open(f"/proc/{pid}/status", encoding="utf-8", errors="replace") as status:
        fields = {name: rest.split() for name, _, rest in (line.partition(":") for line in status)}
    uid, gid = int(fields["Uid"][1]), int(fields["Gid"][1])
    outputs = (_link(pid, "fd/1"), _link(pid, "fd/2"))
    return Resident(
        pid,
        Credentials(uid, gid, list(map(int, fields["Groups"]))),
        _translated(uid, ((outer, inner, count) for inner, outer, count in _ids(pid, "uid"))),
        _link(pid, "cwd") or "/",
        tuple(_words(pid, "cmdline")),
        _variables(_words(pid, "environ")),
        tuple(dict.fromkeys(filter(None, outputs))),
    )


def starting(pid: int, process: Message, root: str) -> Resident:
    """A runtime's process, as it will be. `process` is that part of an OCI configuration."""
    user, uids, gids = process.get("user", {}), _ids(pid, "uid"), _ids(pid, "gid")
    uid, gid = user.get("uid", 0), user.get("gid", 0)
    groups = [_translated(each, gids) for each in user.get("additionalGids") or ()]
    return Resident(
        pid,
        Credentials(_translated(uid, uids), _translated(gid, gids), groups),
        uid,
        process.get("cwd") or "/",
        tuple(process.get("args") or ()),
        _variables(process.get("env") or ()),
        root=root,
    )


def eldest(cgroup: Cgroup, but: int = 0) -> int:
    """The pid of the cgroup's oldest live process, or 0."""
    ages = []
    for pid in set(cgroup.pids()) - {but, 0}:  # 0 is one of another PID namespace
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as facts:
            fields = facts.read().rpartition(b")")[2].split()
            if fields[_STATE] != b"Z":
                ages.append((int(fields[_START_TIME]), pid))
    return min(ages, default=(0, 0))[1]


def programs(cgroup: Cgroup) -> list[tuple[int, str]]:
    """What its processes run now, by inode. See `join` in ebpf/scope.h."""
    found = {}
    for pid in cgroup.pids():
        with contextlib.suppress(OSError):
            found[os.stat(f"/proc/{pid}/exe").st_ino] = _link(pid, "exe")
    return list(found.items())


def shares_mounts(pid: int, others: Iterable[int]) -> bool:
    """Whether one of the others is in its mount namespace."""
    own = os.stat(f"/proc/{pid}/ns/mnt")
    for other in others:
        with contextlib.suppress(OSError):
            if os.path.samestat(own, os.stat(f"/proc/{other}/ns/mnt")):
                return True
    return False


def _link(pid: int, name: str) -> str:
    """Empty if it leads to no file beneath the process's root."""
    with contextlib.suppress(OSError):
        root, path = (os.readlink(f"/proc/{pid}/{each}") for each in ("root", name))
        if beneath(path, root):
            return rebase(path.removesuffix(" (deleted)"), root, "/")
    return ""


def _words(pid: int, name: str) -> list[str]:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        text = os.fsdecode(file.read()).rstrip("\0")
    return text.split("\0") if text else []


def _variables(entries: Iterable[str]) -> dict[str, str]:
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}


def _ids(pid: int, kind: str) -> list[tuple[int, ...]]:
    """Ranges: the first id in its user namespace, the first on the machine, and how many."""
    with open(f"/proc/{pid}/{kind}_map", "rb") as table:
        return [tuple(map(int, line.split())) for line in table]


def _translated(number: int, ranges: Iterable[tuple[int, ...]]) -> int:
    found = (to + number - first for first, to, count in ranges if 0 <= number - first < count)
    return next(found, number)
