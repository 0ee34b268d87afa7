"""/etc/resolv.conf and /etc/hosts as a run sees them, read once before its agent starts."""

import contextlib
import os
import stat
from typing import NamedTuple

from agentwatch.core.linux import name_files
from agentwatch.sandbox.mounts import mount_api


class ResolverSettings(NamedTuple):
    servers: list[str]
    search: list[str]
    hosts: dict[str, list[str]]


def read(root_fd: int) -> ResolverSettings:
    servers, search = name_files.resolv_conf(_text(root_fd, "/etc/resolv.conf"))
    return ResolverSettings(servers, search, name_files.hosts(_text(root_fd, "/etc/hosts")))


def _text(root_fd: int, path: str) -> str:
    """Symlinks are followed within the run's root. Anything but a plain file counts as empty."""
    resolve = mount_api.RESOLVE_IN_ROOT | mount_api.RESOLVE_NO_MAGICLINKS
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        found = mount_api.open_resolving(path, os.O_PATH, resolve, root_fd)
        stack.callback(os.close, found)
        if stat.S_ISREG(os.fstat(found).st_mode):
            with open(f"/proc/self/fd/{found}", encoding="ascii", errors="replace") as file:
                return file.read(name_files.MAX_BYTES)
    return ""
