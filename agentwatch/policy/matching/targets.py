"""Network targets: their spelling in rules and URLs, and what they match."""

import ipaddress
import re
from dataclasses import replace
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Address, IPv6Network
from urllib.parse import urlsplit

from agentwatch.policy.mistakes import quote
from agentwatch.policy.tables import NOT_PUBLIC, Target, TargetKind

ALL_PORTS = (0, 65535)
ANY = IPv6Network("::/0")
LOOPBACK = (IPv6Network("::ffff:127.0.0.0/104"), IPv6Network("::1/128"))

_MAPPED = IPv6Network("::ffff:0:0/96")
_LOCALHOST = (IPv6Network("::ffff:127.0.0.1/128"), LOOPBACK[1])
_SCHEME_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21}
_LABEL = re.compile(r"[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_PORTS = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")


@lru_cache(maxsize=1024)
def parse(text: str, bits: int = 0) -> tuple[Target, ...]:
    """The targets that a rule's text stands for. Raises ValueError with the remedy."""
    if "://" in text:
        raise ValueError(f"{quote(text)} is a URL; write its host and port, as `example.com:443`")
    place, port_text = split_port(text)
    ports = _ports(port_text)

    def networks(*found: IPv6Network) -> tuple[Target, ...]:
        return tuple(Target(TargetKind.NETWORK, bits, ports, network) for network in found)

    word = place.lower()
    if word == "any":
        return networks(ANY)
    if word == "public":
        return (Target(TargetKind.PUBLIC, bits, ports),)
    if word == "loopback":
        return networks(*LOOPBACK)
    if word == "self":
        return (Target(TargetKind.SELF, bits, ports), *networks(*LOOPBACK))
    if word in ("", "*") or word.isdigit():
        raise ValueError(f"{quote(text)} names no host; write `any:PORT` or `loopback:PORT`")
    if ":" in word or "/" in word or re.fullmatch(r"[0-9.]+", word):
        return networks(*_networks(word))
    host = "*." + host_name(word[2:]) if word.startswith("*.") else host_name(word)
    named = (Target(TargetKind.HOST, bits, ports, host=host),)
    return named + networks(*_LOCALHOST) if host == "localhost" else named


def split_port(text: str) -> tuple[str, str | None]:
    if bracketed := re.fullmatch(r"\[([^\]]*)\](/[0-9]+)?(?::(.*))?", text):
        return bracketed[1] + (bracketed[2] or ""), bracketed[3]
    if text.count(":") == 1 or re.search(r"/[0-9]+:[^:]*$", text):
        place, _, port = text.rpartition(":")
        return place, port
    return text, None


def _ports(text: str | None) -> tuple[int, int]:
    if text is None or text == "*":
        return ALL_PORTS
    found = _PORTS.fullmatch(text)
    if not found or not int(found[1]) <= int(found[2] or found[1]) <= 65535:
        raise ValueError(f"{quote(text)} is not a port (0 to 65535) or a range such as 8000-8999")
    return int(found[1]), int(found[2] or found[1])


def _networks(text: str) -> list[IPv6Network]:
    try:
        network = ipaddress.ip_network(text.partition("%")[0], strict=False)
    except ValueError:
        raise ValueError(
            f"{quote(text)} is not an address or CIDR; a socket file is written `unix:PATH`"
        ) from None
    if isinstance(network, IPv4Network):
        return [IPv6Network((0xFFFF << 32 | int(network.network_address), 96 + network.prefixlen))]
    if network != _MAPPED and network.supernet_of(_MAPPED):  # `::/0` means IPv6 only
        return list(network.address_exclude(_MAPPED))
    return [network]


def host_name(text: str) -> str:
    """Lower-case ASCII without a final dot. Raises ValueError."""
    try:
        host = (text if text.isascii() else text.encode("idna").decode()).lower().removesuffix(".")
    except UnicodeError:
        host = ""
    labels = host.split(".")
    if len(host) > 253 or not all(map(_LABEL.fullmatch, labels)):
        raise ValueError(f"{quote(text)} is not a host name (a wildcard may only lead: `*.host`)")
    if _NUMBER.fullmatch(labels[-1]):  # C libraries read `0x7f.1` as an address
        raise ValueError(f"{quote(text)} is neither a host name nor an address in its usual form")
    return host


def of_url(url: str, bits: int) -> Target:
    """The one host and port of a URL. Refuses any that parsers are known to read differently."""
    if re.search(r"[\x00-\x1f\x7f]", url) or url != url.strip():
        raise ValueError("it holds control characters or outer spaces")
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise ValueError("its host or port is malformed") from None
    if not parts.scheme or not parts.hostname:
        raise ValueError("it has no scheme and host")
    if not re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[^\[\]@\\%:\s]+)(:[0-9]*)?", parts.netloc):
        raise ValueError("its host part holds a user name, a backslash, a space or an escape")
    port = _SCHEME_PORTS.get(parts.scheme) if port is None else port
    if not port:
        raise ValueError("it has no port, and its scheme implies none")
    try:
        network = IPv6Network(address(parts.hostname, connecting=True))
    except ValueError:
        return Target(TargetKind.HOST, bits, (port, port), host=host_name(parts.hostname))
    return Target(TargetKind.NETWORK, bits, (port, port), network)


@lru_cache(maxsize=4096)
def address(text: str, connecting: bool = False) -> IPv6Address:
    """IPv4 comes back mapped. Connecting to the unspecified address reaches loopback."""
    found = ipaddress.ip_address(text.partition("%")[0])
    number = int(found) if found.version == 6 else 0xFFFF << 32 | int(found)
    if connecting and number in (0, 0xFFFF << 32):
        return _LOCALHOST[number == 0].network_address
    return IPv6Address(number)


def host_matches(pattern: str, name: str) -> bool:
    return name.endswith(pattern[1:]) if pattern.startswith("*.") else name == pattern


def matches(
    target: Target, place: IPv6Address | None, port: int, names: tuple[str, ...], own: bool
) -> bool:
    """With no `place`, the names are taken to lead to some public address."""
    if not target.ports[0] <= port <= target.ports[1]:
        return False
    if target.host is not None:
        return any(host_matches(target.host, name) for name in names)
    if target.network is not None:
        return target.network == ANY if place is None else place in target.network
    if target.kind is TargetKind.SELF:
        return own
    return not own and (place is None or not any(place in network for network in NOT_PUBLIC))


def holds_place(outer: Target, inner: Target) -> bool:
    """Whether `outer` is sure to match every address that `inner` does, ports apart."""
    if outer.host is not None:
        return inner.host is not None and host_matches(outer.host, inner.host)
    if outer.network is None:
        return outer.kind is inner.kind
    if inner.network is None:
        return outer.network == ANY
    return inner.network.subnet_of(outer.network)


def without(target: Target, hole: Target) -> list[Target]:
    """What is left of a target. All of it where no list could say: `*.a.org` less `b.a.org`."""
    (first, last), (start, end) = target.ports, hole.ports
    if end < first or last < start:
        return [target]
    if holds_place(hole, target):
        around: list[IPv6Network] = []
    elif target.network and hole.network and hole.network.subnet_of(target.network):
        around = list(target.network.address_exclude(hole.network))
    else:
        return [target]
    shared, others = (max(first, start), min(last, end)), ((first, start - 1), (end + 1, last))
    return [
        *(replace(target, network=network, ports=shared) for network in around),
        *(replace(target, ports=ports) for ports in others if ports[0] <= ports[1]),
    ]


def of_rule(text: str, excepts: tuple[str, ...], bits: int = 0) -> list[Target]:
    left = list(parse(text, bits))
    for hole in (hole for other in excepts for hole in parse(other)):
        left = [piece for target in left for piece in without(target, hole)]
    return left
