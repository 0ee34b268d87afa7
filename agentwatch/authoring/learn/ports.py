"""Endpoints as targets. A port that the kernel picked will be another next time."""

from collections.abc import Iterator

from agentwatch.authoring.learn.needs import Endpoint, Evidence

_EPHEMERAL = range(32768, 61000)  # Linux's default for a port that the kernel picks
_GRPC = 50051  # the one usual port in that range


def targets(verb: str, endpoints: set[Endpoint], evidence: Evidence) -> Iterator[str]:
    reached = {host for host, port in endpoints if port}
    for host, port in sorted(endpoints):
        if _is_picked(host, port, evidence):
            if verb == "listen":
                yield f"{host}:0"
            target = f"{host}:{_EPHEMERAL[0]}-{_EPHEMERAL[-1]}"
            evidence.generalised.setdefault(target, f"a port that the kernel picks, from {port}")
            yield target
        elif port or verb == "listen" or host not in reached:
            yield f"{host}:{port}"


def _is_picked(host: str, port: int, evidence: Evidence) -> bool:
    """A port that two runs share was chosen by someone, as is one on another machine."""
    if port not in _EPHEMERAL or port == _GRPC or len(evidence.ports[port]) > 1:
        return False
    return port in evidence.served or host in ("localhost", "[::1]") or _is_loopback(host)


def _is_loopback(host: str) -> bool:
    return host.startswith("127.") and host.replace(".", "").isdigit()
