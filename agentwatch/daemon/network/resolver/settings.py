"""/etc/resolv.conf and /etc/hosts as a run sees them, read once before its agent starts."""

import contextlib
import ipaddress
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from agentwatch.sandbox.mounts import mount_api

_MAX_FILE = 8 << 20
_MAX_SERVERS = 3  # as in glibc
_DEFAULT_SERVER = "127.0.0.1"


class ResolverSettings(NamedTuple):
    servers: list[str]
    search: list[str]
    hosts: dict[str, list[str]]


def read(root_fd: int) -> ResolverSettings:
    servers: list[str] = []
    search: list[str] = []
    for keyword, *values in _rows(root_fd, "/etc/resolv.conf"):
        if keyword == "nameserver" and _address(values[0]):
            servers.append(values[0])
        elif keyword in ("search", "domain"):
            search = [name for name in map(_name, values) if name]
    hosts: dict[str, list[str]] = {}
    for first, *names in _rows(root_fd, "/etc/hosts"):
        address = _address(first)
        for name in map(_name, names):
            if address and name and address not in hosts.setdefault(name, []):
                hosts[name].append(address)
    return ResolverSettings(servers[:_MAX_SERVERS] or [_DEFAULT_SERVER], search, hosts)


def _name(text: str) -> str:
    return text.lower().strip(".")


def _address(text: str) -> str | None:
    try:
        return str(ipaddress.ip_address(text.partition("%")[0]))
    except ValueError:
        return None


def _rows(root_fd: int, path: str) -> Iterator[list[str]]:
    for line in _text(root_fd, path).split("\n"):
        row = line.partition("#")[0].split()
        if len(row) > 1:
            yield row


def _text(root_fd: int, path: str) -> str:
    """Symlinks are followed within the run's root. Anything but a plain file counts as empty."""
    resolve = mount_api.RESOLVE_IN_ROOT | mount_api.RESOLVE_NO_MAGICLINKS
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        found = mount_api.open_resolving(path, os.O_PATH, resolve, root_fd)
        stack.callback(os.close, found)
        if stat.S_ISREG(os.fstat(found).st_mode):
            with open(f"/proc/self/fd/{found}", encoding="ascii", errors="replace") as file:
                return file.read(_MAX_FILE)
    return ""
