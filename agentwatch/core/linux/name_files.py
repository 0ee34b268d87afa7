"""The text of /etc/hosts and /etc/resolv.conf, read as the C library reads it."""

import contextlib
import os
import re
import socket
import time
from collections.abc import Mapping
from typing import NamedTuple

MAX_BYTES = 8 << 20
_SETTLING = 0.1  # seconds
_DEFAULT_SERVER = "127.0.0.1"
_DEFAULT_NDOTS, _MAX_NDOTS = 1, 15
_DEFAULT_TIMEOUT, _MAX_TIMEOUT = 5, 30
_WORD = re.compile(r"[^ \t]+")
_ODD = re.compile(rb"[^a-z0-9_-]")


class ResolvConf(NamedTuple):
    servers: tuple[str, ...]
    search: tuple[str, ...]  # as `spell` writes them
    ndots: int
    timeout: int  # seconds
    use_vc: bool
    trust_ad: bool


def hosts(text: str) -> dict[str, list[str]]:
    """Each name's addresses."""
    found: dict[str, list[str]] = {}
    for line in text.split("\n"):
        first, *names = line.partition("#")[0].split() or [""]
        if address := _address(first):
            for name in filter(None, (name.lower().strip(".") for name in names)):
                if address not in found.setdefault(name, []):
                    found[name].append(address)
    return found


def let_hosts_settle() -> None:
    """Waits if /etc/hosts has just changed: a program may have read it before the daemon has."""
    with contextlib.suppress(OSError):
        age = time.time() - os.stat("/etc/hosts").st_ctime
        if 0 <= age < _SETTLING:
            time.sleep(_SETTLING - age)


def resolv_conf(text: str, host_name: str, environment: Mapping[str, str]) -> ResolvConf:
    """For a process with this environment. Texts have one character for each byte.

    A keyword must start its line, and only a whole line is a comment: after `search a.lan # ours`
    the C library tries `#` and `ours` as domains.
    """
    servers: list[str] = []
    search: list[str] = []
    options: list[str] = []
    for line in text.split("\n"):
        keyword, *values = _WORD.findall(line) or [""]
        if not values or not line.startswith(keyword):
            continue
        if keyword == "nameserver":
            servers += filter(None, [_server(values[0].rstrip("\r"))])
        elif keyword in ("search", "domain"):
            search = values if keyword == "search" else values[:1]
        elif keyword == "options":
            options += values
    options += _WORD.findall(environment.get("RES_OPTIONS", ""))
    if "LOCALDOMAIN" in environment:
        domains = search_list(environment["LOCALDOMAIN"])
    else:
        domains = search_list(" ".join(search) or host_name.partition(".")[2])
    return ResolvConf(
        tuple(dict.fromkeys(servers)) or (_DEFAULT_SERVER,),
        domains,
        min(_number(options, "ndots", _DEFAULT_NDOTS), _MAX_NDOTS),
        min(max(_number(options, "timeout", _DEFAULT_TIMEOUT), 1), _MAX_TIMEOUT),
        any(option.startswith("use-vc") for option in options),
        any(option.startswith("trust-ad") for option in options),
    )


def search_list(text: str) -> tuple[str, ...]:
    """The domains of a `search` line or of LOCALDOMAIN, without the root."""
    words = (word.strip(".") for word in _WORD.findall(text.partition("\n")[0]))
    return tuple(spell(*word.encode("latin-1").split(b".")) for word in words if word)


def spell(*labels: bytes) -> str:
    """In lower case, with odd bytes escaped. A dot within a label must not pass for its end."""
    escaped = (_ODD.sub(lambda odd: b"\\%03d" % odd[0][0], label.lower()) for label in labels)
    return b".".join(escaped).decode()


def _number(options: list[str], name: str, default: int) -> int:
    """The last one counts, and one that is no number is 0."""
    given = [found for option in options if (found := re.match(name + r":([0-9]{0,9})", option))]
    return int(given[-1][1] or 0) if given else default


def _server(text: str) -> str | None:
    if ":" in text:
        address = _address(text)
        return address and address + "".join(text.partition("%")[1:])
    try:
        return socket.inet_ntoa(socket.inet_aton(text))  # which also takes `127.1`
    except (OSError, ValueError):
        return None


def _address(text: str) -> str | None:
    family = socket.AF_INET6 if ":" in text else socket.AF_INET
    try:
        return socket.inet_ntop(family, socket.inet_pton(family, text.partition("%")[0]))
    except (OSError, ValueError):
        return None
