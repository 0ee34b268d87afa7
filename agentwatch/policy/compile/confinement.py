"""The limits of an agent's own sandbox, as one more scope of a call. It only takes away."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from agentwatch.core.layout import RUN_ROOT
from agentwatch.policy.bound import SANDBOX, BoundScope, FileRule, NetworkRule
from agentwatch.policy.matching import patterns, targets

# `write`, `read` and `hide` say all that may be done. `keep` only forbids writing, and `show`
# only allows reading.
Access = Literal["write", "read", "hide", "keep", "show"]

# For each verb: the accesses that close it, and those that open it.
_MEANINGS = {
    "read": (("hide",), ("read", "write", "show")),
    "write": (("read", "keep"), ("write",)),
}
# A sandbox has its own of these.
_ALWAYS = ("/dev/**", "/proc/**", RUN_ROOT + "/**")


class SandboxLimits(NamedTuple):
    places: tuple[tuple[Access, str], ...]  # patterns, each with all beneath it; the later one wins
    hosts: tuple[str, ...] | None = None  # None where the network is open
    denied_hosts: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, data: Sequence[Any]) -> "SandboxLimits":
        places, hosts, denied = data
        return cls(
            tuple(map(tuple, places)), None if hosts is None else tuple(hosts), tuple(denied)
        )


def limited(scopes: Sequence[BoundScope], limits: SandboxLimits) -> tuple[BoundScope, ...]:
    """The scopes of a call, and before them that of the limits."""
    if limits.hosts is not None:
        hosts = _valid(limits.hosts)
        scopes = [scope._replace(network=_within(scope.network, hosts)) for scope in scopes]
    return scope_of(limits), *scopes


def scope_of(limits: SandboxLimits) -> BoundScope:
    denied = (NetworkRule(SANDBOX, "connect", True, text) for text in _valid(limits.denied_hosts))
    return BoundScope(SANDBOX, tuple(_forbids(limits.places)), tuple(denied))


def _forbids(places: Sequence[tuple[Access, str]]) -> Iterator[FileRule]:
    trees = [(access, pattern.rstrip("/") + "/**") for access, pattern in places]
    for verb, (closing, opening) in _MEANINGS.items():
        groups: dict[tuple[str, ...], list[str]] = {}
        for at, (access, tree) in enumerate(trees):
            later = tuple(other for how, other in trees[at + 1 :] if how in opening)
            if access in closing and "/**" not in later:
                later = tuple(other for other in later if _may_meet(tree, other))
                groups.setdefault(later, []).append(tree)
        for excepts, closed in groups.items():
            yield FileRule(SANDBOX, verb, True, closed[0], tuple(closed), (), excepts + _ALWAYS)


def _may_meet(one: str, other: str) -> bool:
    first, second = patterns.fragments(one)[0], patterns.fragments(other)[0]
    return first.startswith(second) or second.startswith(first)


def _within(rules: Sequence[NetworkRule], hosts: Sequence[str]) -> tuple[NetworkRule, ...]:
    """Of the grants, what the sandbox would let through too."""
    kept = [rule for rule in rules if rule.forbid]
    for rule in (rule for rule in rules if not rule.forbid):
        for host in hosts if rule.verb == "connect" else ["loopback"]:
            if _holds(rule.text, host):
                kept.append(rule._replace(text=host))
            elif _holds(host, rule.text):
                kept.append(rule)
    return tuple(kept)


def _holds(outer: str, inner: str) -> bool:
    return all(
        any(
            targets.holds_place(wide, narrow)
            and wide.ports[0] <= narrow.ports[0] <= narrow.ports[1] <= wide.ports[1]
            for wide in targets.parse(outer)
        )
        for narrow in targets.parse(inner)
    )


def _valid(hosts: Sequence[str]) -> list[str]:
    found = []
    for host in ("any" if each == "*" else each for each in hosts):
        try:
            targets.parse(host)
        except ValueError:
            continue  # no host has that name
        found.append(host)
    return found
