"""Where to ship: the URL's meaning, and HTTP with failures sorted into passing and lasting."""

import ipaddress
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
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
_LOGS, _TRACES = "/v1/logs", "/v1/traces"
_TIMEOUT = httpx.Timeout(30, connect=5)
_LONGEST_REPLY = 1 << 16
# OTLP/HTTP names the first four, and forbids a client to repeat a request after any other.
_PASSING = (429, 502, 503, 504)
_PASSING_ELSEWHERE = (408, 425)
# ClickHouse answers 500 to most things. These codes blame a row: it does not parse, does not fit
# its column, or breaks a constraint.
_BAD_ROW = (6, 25, 26, 27, 38, 41, 53, 69, 70, 72, 117, 131, 395, 469)


class Outage(AgentwatchError):
    """The destination did not take it, but may later."""

    retry_after: float | None = None  # seconds, if it has said when


class ServerError(Outage):
    """It failed, and does not say whether that will pass or lies in the request."""


class BadRequest(AgentwatchError):
    """It will never take this request, for what that holds."""


class TooBig(BadRequest):
    """It may take a smaller one."""


@dataclass(frozen=True)
class Destination:
    kind: str
    url: httpx.URL

    @property
    def name(self) -> str:
        """Fit for messages: a password is a secret, and so is a webhook's path."""
        return f"{self.kind} at {self.url.netloc.decode('ascii')}"

    @property
    def takes_traces(self) -> bool:
        return self.kind == "otlp" and self.url.path.endswith(_TRACES)

    @property
    def identity(self) -> str:
        """The same whatever the password, so that changing it sends nothing twice."""
        place = (self.url.host, self.url.port, self.url.raw_path)
        return f"{self.kind}-{sha256(repr(place).encode()).hexdigest()[:16]}"


def parse(text: str) -> Destination:
    """KIND://, KIND+http:// or KIND+https://. Plain HTTP is a webhook, or OTLP by its path."""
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
    kind = kind or ("otlp" if path.endswith((_LOGS, _TRACES)) else "webhook")
    if kind == "otlp" and (not path or path.endswith((_LOGS, _TRACES))):
        url = url.copy_with(path=path or _LOGS)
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
        failure = _failure(self.destination.kind, response.status_code, reply)
        if failure is None:
            raise AgentwatchError(f"{problem}; check the URL and the credentials")
        if not issubclass(failure, Outage):
            raise failure(problem)
        wait = _retry_after(response.headers)
        outage = failure(f"{problem}, and asks for {wait:.0f} s of rest" if wait else problem)
        outage.retry_after = wait
        raise outage

    def close(self) -> None:
        self._client.close()


def _failure(kind: str, status: int, reply: bytes) -> type[AgentwatchError] | None:
    """None if no request would fare better."""
    if status == 413:
        return TooBig
    if status in _PASSING or (status in _PASSING_ELSEWHERE and kind != "otlp"):
        return Outage
    if kind == "clickhouse":
        code = re.match(rb"Code: (\d{1,6})", reply)
        if code and int(code[1]) in _BAD_ROW:
            return BadRequest
        return Outage if status >= 500 else None
    if status in (400, 422):
        return BadRequest
    return ServerError if status >= 500 or status in _PASSING_ELSEWHERE else None


def _retry_after(headers: httpx.Headers) -> float | None:
    """A date counts from the receiver's own clock."""
    text = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text):
        return float(text)
    then, now = map(parsedate_tz, (text, headers.get("Date", "")))
    try:
        return max(0, mktime_tz(then) - (mktime_tz(now) if now else time.time())) if then else None
    except (OverflowError, ValueError):
        return None


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
