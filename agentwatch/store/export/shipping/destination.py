"""Where to ship: the URL's meaning, and HTTP with failures sorted into passing and lasting."""

import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256

import httpx

from agentwatch.core.errors import AgentwatchError

KINDS = ("clickhouse", "otlp", "webhook")

_DEFAULT_PORTS = {
    ("clickhouse", "http"): 8123,
    ("clickhouse", "https"): 8443,
    ("otlp", "http"): 4318,
    ("otlp", "https"): 4318,
}
_TIMEOUT = httpx.Timeout(30, connect=5)
_LONGEST_REPLY = 1 << 16


class Outage(AgentwatchError):
    """The destination did not take it, but may later."""


@dataclass(frozen=True)
class Destination:
    kind: str
    url: httpx.URL

    @property
    def name(self) -> str:
        """Fit for messages: a password is a secret, and so is a webhook's path."""
        return f"{self.kind} at {self.url.netloc.decode('ascii')}"

    @property
    def identity(self) -> str:
        """The same whatever the password, so that changing it sends nothing twice."""
        place = (self.url.host, self.url.port, self.url.raw_path)
        return f"{self.kind}-{sha256(repr(place).encode()).hexdigest()[:16]}"


def parse(text: str) -> Destination:
    """KIND://, KIND+http:// or KIND+https://. Plain HTTP is a webhook, or OTLP at /v1/logs."""
    scheme, _, rest = text.lstrip("\ufeff").strip().partition("://")  # as `$(cat url)` gives it
    kind, _, transport = scheme.lower().partition("+")
    if kind in ("http", "https") and not transport:
        kind, transport = "", kind
    try:
        url = httpx.URL(f"{transport or 'http'}://{rest}")
        known = url.scheme in ("http", "https") and kind in ("", *KINDS)
        sound = bool(known and scheme and url.host) and (url.port is None or 0 < url.port < 65536)
    except (httpx.InvalidURL, ValueError):
        sound = False
    if not sound:
        raise AgentwatchError(
            "cannot ship to that URL; use clickhouse://HOST[:PORT][/DATABASE[/TABLE]],"
            " otlp://HOST[:PORT], either with +https before the colon, or a webhook's https://..."
        )
    has_port = ":" in rest.partition("/")[0].rpartition("@")[2].rpartition("]")[2]
    if not has_port and (kind, url.scheme) in _DEFAULT_PORTS:
        url = url.copy_with(port=_DEFAULT_PORTS[kind, url.scheme])
    path = url.raw_path.partition(b"?")[0].rstrip(b"/").decode("ascii")
    kind = kind or ("otlp" if path.endswith("/v1/logs") else "webhook")
    if kind == "otlp" and (not path or path.endswith("/v1/logs")):
        url = url.copy_with(path=path or "/v1/logs")
    return Destination(kind, url)


class Connection:
    def __init__(self, destination: Destination, headers: Mapping[str, str]) -> None:
        self.destination = destination
        self._client = httpx.Client(
            headers={"User-Agent": "agentwatch", **headers},
            timeout=_TIMEOUT,
            trust_env=not _is_local(destination.url.host),  # a proxy's loopback is not ours
        )

    def post(self, body: bytes, *, url: httpx.URL | None = None, key: str | None = None) -> bytes:
        """The start of the reply. `key` lets the receiver know a request that it has seen."""
        headers = {"Content-Type": "application/json", **({"Idempotency-Key": key} if key else {})}
        name, reply = self.destination.name, b""
        try:
            target = url or self.destination.url
            with self._client.stream("POST", target, content=body, headers=headers) as response:
                for part in response.iter_bytes():
                    reply += part
                    if len(reply) > _LONGEST_REPLY:
                        break
        except httpx.HTTPError as error:
            raise Outage(f"cannot reach {name}: {error or type(error).__name__}") from None
        if response.is_success:
            return reply
        words = " ".join(reply[:300].decode("utf-8", "replace").split())
        problem = f"{name} answered {response.status_code} {words}".rstrip()
        if response.is_server_error or response.status_code in (408, 425, 429):
            raise Outage(problem)
        raise AgentwatchError(f"{problem}; check the URL and the credentials")

    def close(self) -> None:
        self._client.close()


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
