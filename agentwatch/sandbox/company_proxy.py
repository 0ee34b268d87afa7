"""What `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` say."""

import base64
import contextlib
import ipaddress
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from agentwatch.policy.matching import targets

_PORTS = {"http": 80, "https": 443}


class CompanyProxy(NamedTuple):
    scheme: str
    host: str
    port: int
    headers: list[tuple[bytes, bytes]]  # its credentials

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class CompanyProxies:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.by_variable: dict[str, CompanyProxy] = {}
        self.unknown: list[str] = []  # variables that name no HTTP proxy
        for name, text in variables.items():
            if name.lower() != "no_proxy":
                try:
                    self.by_variable[name] = _parse(text)
                except ValueError:
                    self.unknown.append(name)
        exempt = variables.get("no_proxy") or variables.get("NO_PROXY", "")
        self._exempt = exempt.lower().replace(",", " ").split()

    def of(self, scheme: str) -> CompanyProxy | None:
        names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
        return next((self.by_variable[name] for name in names if name in self.by_variable), None)

    def is_exempt(self, host: str, port: int, local_too: bool = False) -> bool:
        entries = [*self._exempt, *(("localhost", "127.0.0.0/8", "::1") if local_too else ())]
        return bool(self.by_variable) and any(_covers(entry, host, port) for entry in entries)


def _parse(text: str) -> CompanyProxy:
    parts = urlsplit(text.strip() if "://" in text else "http://" + text.strip())
    if parts.scheme not in _PORTS or not parts.hostname:
        raise ValueError
    headers = []
    if parts.username is not None:
        pair = unquote_to_bytes(parts.username) + b":" + unquote_to_bytes(parts.password or "")
        headers.append((b"Proxy-Authorization", b"Basic " + base64.b64encode(pair)))
    proxy = CompanyProxy(parts.scheme, parts.hostname, parts.port or _PORTS[parts.scheme], headers)
    targets.parse(str(proxy))
    return proxy


def _covers(entry: str, host: str, port: int) -> bool:
    place, only_port = targets.split_port(entry)
    if only_port not in (None, str(port)):
        return False
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(place, strict=False)
    name = place.lstrip("*").strip(".")
    return place == "*" or host == name or host.endswith("." + name)
