"""The text of /etc/hosts and /etc/resolv.conf, read as the C library reads it."""

import ipaddress
from collections.abc import Iterator

MAX_BYTES = 8 << 20
_MAX_SERVERS = 3  # as in glibc
_DEFAULT_SERVER = "127.0.0.1"


def hosts(text: str) -> dict[str, list[str]]:
    """Each name's addresses."""
    found: dict[str, list[str]] = {}
    for first, *names in _rows(text):
        address = _address(first)
        for name in map(_name, names):
            if address and name and address not in found.setdefault(name, []):
                found[name].append(address)
    return found


def resolv_conf(text: str) -> tuple[list[str], list[str]]:
    """The name servers, and the search list."""
    servers: list[str] = []
    search: list[str] = []
    for keyword, *values in _rows(text):
        if keyword == "nameserver" and _address(values[0]):
            servers.append(values[0])
        elif keyword in ("search", "domain"):
            search = [name for name in map(_name, values) if name]
    return servers[:_MAX_SERVERS] or [_DEFAULT_SERVER], search


def _name(text: str) -> str:
    return text.lower().strip(".")


def _address(text: str) -> str | None:
    try:
        return str(ipaddress.ip_address(text.partition("%")[0]))
    except ValueError:
        return None


def _rows(text: str) -> Iterator[list[str]]:
    for line in text.split("\n"):
        row = line.partition("#")[0].split()
        if len(row) > 1:
            yield row
