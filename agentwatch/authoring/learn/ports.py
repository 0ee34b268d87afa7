"""Endpoints as targets. A port that the kernel or a program picked will be another next time."""

from collections.abc import Iterator

from agentwatch.authoring.learn.needs import Endpoint, Evidence

_EPHEMERAL = range(32768, 61000)  # Linux's default for a port that the kernel picks
_UNPRIVILEGED = range(1024, 65536)
_HIGH = 10_000  # few services are above it, so that is where programs draw from
_GRPC = 50051  # the one usual port among the kernel's
# Proxies, container runtimes, debuggers and databases. No range that is guessed takes them in.
_SERVICES = (
    *(1080, 1433, 1521, 2375, 2376, 2379, 3128, 3306, 5432, 5672, 6379, 6443, 8118, 8200),
    *(9050, 9200, 9222, 9229, 10250, 11211, 27017),
)
# Two of these are two servers, unless the runs started them.
_CUSTOMARY = (3000, 4000, 5000, 5173, 8000, 8080, 8443, 8888, 9000, 9090, 11434, _GRPC)


def targets(verb: str, endpoints: set[Endpoint], evidence: Evidence) -> Iterator[str]:
    reached = {host for host, port in endpoints if port}
    drawn = {host: _drawn(host, endpoints, evidence) for host in reached}
    for host, port in sorted(endpoints):
        if _is_picked(host, port, evidence) and verb == "listen":
            yield f"{host}:0"
        if port in drawn.get(host, ()):
            seen = ", ".join(map(str, drawn[host][:4]))
            for first, last in _ranges(drawn[host]):
                target = f"{host}:{first}-{last}"
                evidence.generalised.setdefault(target, f"a port that varies, from {seen}")
                yield target
        elif _is_picked(host, port, evidence):
            target = f"{host}:{_EPHEMERAL[0]}-{_EPHEMERAL[-1]}"
            evidence.generalised.setdefault(target, f"a port that the kernel picks, from {port}")
            yield target
        elif port or verb == "listen" or host not in reached:
            yield f"{host}:{port}"


def _is_picked(host: str, port: int, evidence: Evidence) -> bool:
    return port in _EPHEMERAL and port != _GRPC and _may_vary(host, port, evidence)


def _may_vary(host: str, port: int, evidence: Evidence) -> bool:
    """A port that two runs share was chosen by someone, as is one on another machine."""
    if port not in _UNPRIVILEGED or len(evidence.ports[port]) > 1:
        return False
    return port in evidence.served or host in ("localhost", "[::1]") or _is_loopback(host)


def _drawn(host: str, endpoints: set[Endpoint], evidence: Evidence) -> list[int]:
    """The ports that a program drew. It takes two runs to tell, each with a port of its own."""
    ports = sorted(
        port
        for other, port in endpoints
        if other == host and _may_vary(host, port, evidence) and port not in _SERVICES
        if port not in _CUSTOMARY or port in evidence.served
    )
    high = {run for port in ports if port in _EPHEMERAL for run in evidence.ports[port]}
    low = {run for port in ports if port not in _EPHEMERAL for run in evidence.ports[port]}
    if len(low) > 1 and low <= high:  # each run has one of the kernel's as well
        return [port for port in ports if port not in _EPHEMERAL]
    return ports if len(low) > 1 or (low and high and not low & high) else []


def _ranges(ports: list[int]) -> Iterator[tuple[int, int]]:
    """Two draws say little of their range, so it is a wide one."""
    first, last = ports[0], ports[-1]
    if first >= _HIGH:
        first, last = _HIGH, _UNPRIVILEGED[-1]
    elif first // 1000 == last // 1000:
        first, last = max(first // 1000 * 1000, _UNPRIVILEGED[0]), last // 1000 * 1000 + 1000
    else:
        first, last = _UNPRIVILEGED[0], _HIGH if last <= _HIGH else _UNPRIVILEGED[-1]
    for service in [port for port in _SERVICES if first < port < last]:
        if first < service:
            yield first, service - 1
        first = service + 1
    yield first, last


def _is_loopback(host: str) -> bool:
    return host.startswith("127.") and host.replace(".", "").isdigit()


def is_drawn(host: str, port: int, evidence: Evidence) -> bool:
    """Whether this one port seems to be chance: the kernel's choice, or a run's for its server."""
    is_own = port in evidence.served and port >= _HIGH and port not in _SERVICES
    return _is_picked(host, port, evidence) or (is_own and _may_vary(host, port, evidence))
