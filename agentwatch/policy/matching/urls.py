"""Origins and `METHOD URL` rules: their spelling, and the ways in which servers read a path."""

import ipaddress
import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from agentwatch.policy.matching import patterns, targets
from agentwatch.policy.matching.index import path_matcher
from agentwatch.policy.mistakes import quote, suggest

PORTS = {"https": 443, "http": 80}
METHODS = (
    *("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY"),
    *("PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "PURGE"),
)
TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")  # a method, or a header's name

_URL = re.compile(r"([A-Za-z]+)://([^/?#]*)(.*)", re.DOTALL)
_AUTHORITY = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[^\[\]@\\%:\s]+)(?::([0-9]{1,5}))?")
_SLASH = re.compile("%2f", re.IGNORECASE)


class Origin(NamedTuple):
    scheme: str
    host: str  # a lower-case name, `*.name` in a rule, or an address without brackets
    port: int

    def __str__(self) -> str:
        usual = self.port == PORTS[self.scheme]
        return f"{self.scheme}://{self.target.rpartition(':')[0] if usual else self.target}"

    @property
    def target(self) -> str:
        """As a `connect` rule spells it."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_address(self) -> bool:
        return ":" in self.host or self.host.rpartition(".")[2].isdigit()

    def holds(self, other: "Origin") -> bool:
        alike = (self.scheme, self.port) == (other.scheme, other.port)
        return alike and targets.host_matches(self.host, other.host)


class RequestPattern(NamedTuple):
    method: str  # `*` for any
    origin: Origin
    path: str


def split(url: str, wildcard: bool = False) -> tuple[Origin, str]:
    """A URL's origin, and all that follows it. Raises ValueError with the remedy."""
    found = _URL.fullmatch(url)
    if not found or found[1].lower() not in PORTS:
        raise ValueError(f"{quote(url)} does not start with https:// or http://")
    return origin(found[1].lower(), found[2], wildcard), found[3]


@lru_cache(maxsize=1024)
def origin(scheme: str, authority: str, wildcard: bool = False) -> Origin:
    found = _AUTHORITY.fullmatch(authority)
    if not found:
        shown = quote(authority.rpartition("@")[2])
        raise ValueError(f"write the host as `name` or `name:port`, with no user; found {shown}")
    port = int(found[2] or PORTS[scheme])
    if not 0 < port < 65536:
        raise ValueError(f"{port} is not a port (1 to 65535)")
    try:
        address = ipaddress.ip_address(found[1].strip("[]"))
    except ValueError:
        lead = "*." if wildcard and found[1].startswith("*.") else ""
        host = lead + targets.host_name(found[1].removeprefix(lead))
    else:
        host = str(getattr(address, "ipv4_mapped", None) or address)
    if wildcard and host in ("any", "public", "loopback", "self"):
        raise ValueError(f"`{host}` stands for many hosts only under `connect`; name one host")
    return Origin(scheme, host, port)


@lru_cache(maxsize=1024)
def of_send_to(text: str) -> Origin:
    found, rest = split(text, wildcard=True)
    if rest not in ("", "/"):
        raise ValueError(
            f"{quote(text)} is more than an origin; write `{found}`, and limit paths with `http`"
        )
    return found


@lru_cache(maxsize=1024)
def of_rule(text: str) -> RequestPattern:
    """A URL with no path stands for the whole origin."""
    words = text.split()
    if len(words) != 2:
        raise ValueError(
            f'{quote(text)} is not a method and a URL, as "GET https://example.com/docs/**";'
            " `*` is any method"
        )
    method = words[0].upper()
    if method != "*" and method not in METHODS:
        raise ValueError(f"{quote(words[0])} is no method; {suggest(method, METHODS)}")
    found, path = split(words[1], wildcard=True)
    if re.search("[?#]", path):
        raise ValueError(f"{quote(text)}: a rule is on the path alone; leave out `?` and `#`")
    if re.search(r"[{}\\]", path):
        raise ValueError(
            f"{quote(text)}: a URL takes no argument, braces or backslash; write `*` for one"
            " name, or an escape such as %7B"
        )
    if {".", ".."} & set(unquote(path).split("/")):
        raise ValueError(f"{quote(text)} has `.` or `..`, which no normalised path has")
    _words(patterns.check(path))
    return RequestPattern(method, found, path or "/**")


def without_dots(path: str) -> str:
    """As RFC 3986 has it, with `%2e` for a dot too. All else stays as it was sent."""
    kept: list[str] = []
    names = path.lstrip("/").split("/")
    for name in names:
        plain = name.lower().replace("%2e", ".")
        if plain == "..":
            del kept[-1:]
        elif plain != ".":
            kept.append(name)
    if plain in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept).lstrip("/")


def readings(path: str) -> tuple[str, ...]:
    """What servers take a path for: they differ on `%2F`, `\\`, `;` and escaped escapes."""
    strict = "%2F".join(map(_decoded, _SLASH.split(path)))
    once = _decoded(path)
    forms = [strict, once, _bare(strict), _bare(once), once.replace("\\", "/")]
    forms.append(_bare(_decoded(once).replace("\\", "/")))
    return tuple(map(_tidy, forms))


def path_matches(pattern: str, path: str, loosely: bool = False) -> bool:
    """In every reading. `loosely`, as for a forbid, in any reading and any letter case."""
    if pattern == "/**":
        return True
    pairs = set(zip(_words(pattern), readings(path), strict=True))
    if loosely:
        return any(path_matcher((word.lower(),)).matches(each.lower()) for word, each in pairs)
    return all(path_matcher((word,)).matches(each) for word, each in pairs)


@lru_cache(maxsize=1024)
def _words(pattern: str) -> tuple[str, ...]:
    """A rule's path in each reading, as a bound pattern. An escaped star is no wildcard."""
    wild = "\uffff"
    return tuple(
        patterns.check(patterns.escape(each).replace(wild, "*"))
        for each in readings(pattern.replace("*", wild))
    )


def _decoded(text: str) -> str:
    return unquote(text, errors="surrogateescape")


def _bare(path: str) -> str:
    return re.sub(";[^/]*", "", path.partition("\0")[0])


def _tidy(path: str) -> str:
    kept: list[str] = []
    for name in path.replace("\0", "%00").split("/"):
        if name == "..":
            del kept[-1:]
        elif name not in ("", "."):
            kept.append(name)
    return "/" + "/".join(kept)
