"""Arguments that name what their call touched, and so can stand in a grant as `{name}`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from agentwatch.authoring.learn import anchors, folding, ports
from agentwatch.authoring.learn.folding import IsClosed
from agentwatch.authoring.learn.needs import Endpoint, Evidence, Usage
from agentwatch.authoring.learn.varying import Generaliser
from agentwatch.core.paths import beneath
from agentwatch.policy.matching import targets
from agentwatch.policy.tables import MAX_LITERALS

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class Argument(NamedTuple):
    name: str
    grants: dict[str, str]  # the placeholder, by verb
    check: dict[str, Any]


def find(usages: Sequence[Usage], evidence: Evidence, names: Generaliser) -> Iterator[Argument]:
    """Takes what each argument explains out of the usages."""
    calls = [usage for usage in usages if usage.call and not usage.suspect]
    room = MAX_LITERALS
    for key in dict.fromkeys(key for usage in calls for key in _args(usage)):
        giving = [usage for usage in calls if _args(usage).get(key) is not None]
        # Each item may take a literal for reading and one for writing.
        most = 2 * max((len(usage.named.get(key, ())) for usage in giving), default=0)
        if not _IDENTIFIER.fullmatch(key) or not 0 < most <= room:
            continue
        if found := _url(key, giving, evidence) or _path(key, giving, evidence, names):
            room -= most
            if len(giving) < len(calls):
                found.check["required"] = False
            yield found


def _args(usage: Usage) -> dict[str, Any]:
    return dict(usage.call.args) if usage.call else {}


def _endpoints(value: Any) -> set[Endpoint]:
    found = set()
    for item in value if isinstance(value, list) else [value]:
        target = targets.of_url(item if isinstance(item, str) else "", 0)
        found.add((anchors.host(target.host or str(target.network).split("/")[0]), target.ports[0]))
    return found


def _as_seen(endpoint: Endpoint) -> set[Endpoint]:
    """`localhost` takes no query, so its events have only an address."""
    host, port = endpoint
    hosts = (host, "127.0.0.1", "[::1]") if host == "localhost" else (host,)
    return {(each, port) for each in hosts}


def _url(key: str, usages: list[Usage], evidence: Evidence) -> Argument | None:
    try:
        named = [_endpoints(_args(usage)[key]) for usage in usages]
    except ValueError:
        return None
    reached: set[Endpoint] = set()
    for usage, own in zip(usages, named, strict=True):
        reached |= {each for each in own if _as_seen(each) & usage.endpoints["connect"]}
    if not reached or any(own - reached for own in named):
        return None
    for usage, own in zip(usages, named, strict=True):
        usage.endpoints["connect"] -= {
            (host, port) for each in own for host, _ in _as_seen(each) for port in (0, each[1])
        }
    within = list(dict.fromkeys(ports.targets("connect", reached, evidence)))
    return Argument(key, {"connect": f"{{{key}}}"}, {"within": within})


def _path(key: str, usages: list[Usage], evidence: Evidence, names: Generaliser) -> Argument | None:
    is_closed = evidence.is_closed
    if any(key not in usage.named for usage in usages):
        return None
    grants: dict[str, str] = {}
    roots: set[str] = set()
    for verb in ("read", "write"):
        hits = [
            (value, name)
            for usage in usages
            for name in usage.files[verb]
            for value in usage.named[key]
            if _within(name, value) and (value == "." or not is_closed(value))
        ]
        if not hits or (verb == "write" and not all(_writes_only(key, u) for u in usages)):
            continue
        if verb == "write" and any(evidence.is_database(value) for value, _ in hits):
            continue  # its journals have other names
        folders = {value for value, name in hits if value != name}
        grants[verb] = f"{{{key}}}/**" if folders else f"{{{key}}}"
        folders.update(*(usage.listed for usage in usages))
        roots |= {value if value in folders else _around(value, is_closed) for value, _ in hits}
    roots = folding.fold(roots, folding.SIBLINGS["read"], is_closed)
    values = [value for usage in usages for value in usage.named[key]]
    if not grants or any(map(is_closed, roots)):
        return None
    if not all(any(_within(value, root) for root in roots) for value in values):
        return None  # the check would block a call that was made
    for usage in usages:
        for verb in grants:
            own = usage.named[key]
            usage.files[verb] -= {n for n in usage.files[verb] if any(_within(n, v) for v in own)}
    return Argument(key, grants, {"within": sorted({_limit(root, names) for root in roots})})


def _limit(root: str, names: Generaliser) -> str:
    """`within` takes no exceptions, so a pattern that needs some gives way to the name."""
    general = names.general(root)
    return anchors.spell(root) if names.has_exceptions(general) else names.rule(general, tree=True)


def _within(name: str, folder: str) -> bool:
    return folder != "/" and beneath(name, folder)


def _around(name: str, is_closed: IsClosed) -> str:
    folder = anchors.parent(name)
    return name if folder is None or is_closed(folder) else folder


def _writes_only(key: str, usage: Usage) -> bool:
    """Whether a grant of the named files is enough. Making or changing their folder takes more."""
    own = usage.named[key]
    beside = any(anchors.parent(name) in map(anchors.parent, own) for name in usage.passing)
    made = any(folder in usage.files["write"] for value in own for folder in anchors.above(value))
    return not (beside or made or usage.replaced.intersection(own))
