"""Grants from a call's arguments: an exact object each, whatever characters the value holds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from ipaddress import IPv6Network
from typing import Any

from agentwatch.policy.bound import BoundCheck
from agentwatch.policy.judge.checks import Miss
from agentwatch.policy.matching import patterns, targets
from agentwatch.policy.matching.index import path_matcher
from agentwatch.policy.tables import PathLiteral, Target, TargetKind, TargetLiteral

Literal = PathLiteral | TargetLiteral


def resolved(value: Any, home: str, resolve: Callable[[str], str]) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise Miss("is not a path")
    if len(patterns.encode(value)) >= patterns.MAX_LENGTH:
        raise Miss("is longer than any path")
    # Tools differ on whether they expand `~`, so it is judged as the reading that reaches further.
    if value == "~" or value.startswith("~/"):
        value = home + value[1:]
    try:
        path = resolve(value)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise Miss(f"could not be resolved ({cause})") from None
    if not path.startswith("/") or not {".", ".."}.isdisjoint(path.split("/")):
        raise Miss("could not be resolved")
    return path.rstrip("/") or "/"


def check_path(check: BoundCheck, path: str) -> None:
    if not path_matcher(check.paths or ()).matches(path):
        raise Miss(f"names a path that is not within {', '.join(check.within or ())}")


def of_url(check: BoundCheck, value: Any) -> TargetLiteral:
    """An address is held to `within` here; a name, by the kernel once its address is known."""
    try:
        target = targets.of_url(value if isinstance(value, str) else "", 0)
    except ValueError as error:
        raise Miss(f"is not a plain URL: {error}") from None
    within = tuple(limit for text in check.within or () for limit in targets.parse(text))
    if not any(_may_reach(limit, target) for limit in within):
        raise Miss(f"names a host or port that is not within {', '.join(check.within or ())}")
    return TargetLiteral(target, within)


def _may_reach(limit: Target, target: Target) -> bool:
    port = target.ports[0]
    if target.network is not None:
        own = limit.kind is TargetKind.SELF  # the kernel knows the machine's addresses
        return targets.matches(limit, target.network.network_address, port, (), own)
    host = str(target.host)
    if host == "localhost":
        places = map(targets.address, ("127.0.0.1", "::1"))
        return any(targets.matches(limit, place, port, (host,), False) for place in places)
    in_ports = limit.ports[0] <= port <= limit.ports[1]
    return in_ports and (limit.host is None or targets.host_matches(limit.host, host))


def with_bits(literal: TargetLiteral, bits: int) -> TargetLiteral:
    within = tuple(replace(limit, bits=bits) for limit in literal.within)
    return TargetLiteral(replace(literal.target, bits=bits), within)


def to_json(literals: Iterable[Literal]) -> list[dict[str, Any]]:
    return [
        {"bits": each.bits, "path": each.path, "tree": each.tree}
        if isinstance(each, PathLiteral)
        else {"target": _row(each.target), "within": list(map(_row, each.within))}
        for each in literals
    ]


def from_json(rows: Sequence[dict[str, Any]] | None) -> tuple[Literal, ...]:
    return tuple(
        PathLiteral(**row)
        if "path" in row
        else TargetLiteral(_target(row["target"]), tuple(map(_target, row["within"])))
        for row in rows or ()
    )


def _row(target: Target) -> dict[str, Any]:
    row = {"kind": int(target.kind), "bits": target.bits, "ports": list(target.ports)}
    if target.network is not None:
        return {**row, "network": str(target.network)}
    return row if target.host is None else {**row, "host": target.host}


def _target(row: dict[str, Any]) -> Target:
    network = IPv6Network(row["network"]) if "network" in row else None
    low, high = row["ports"]
    return Target(TargetKind(row["kind"]), row["bits"], (low, high), network, row.get("host"))
