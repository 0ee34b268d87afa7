"""What a client means by a name. Its library walks a search list, and asks for each guess."""

from collections.abc import Callable
from typing import NamedTuple

from agentwatch.daemon.network.resolver.owner import DnsClient, NameGrant, ResolverSettings


class QueryMeaning(NamedTuple):
    judged: str | None  # the name that is judged and recorded, if any
    short_names: tuple[str, ...] = ()  # for which the addresses count too


def meaning(
    name: str, client: DnsClient, settings: ResolverSettings, exists: Callable[[str], bool]
) -> QueryMeaning | None:
    """None for a guess on the way to a granted name. `exists` asks upstream."""

    def is_there(granted: str) -> bool:
        return client.judge(granted) and exists(granted)

    grant, stems = client.grant(name), _stems(name, settings.search)
    if grant is not NameGrant.FORBIDDEN:
        short = tuple(stem for stem in stems if _is_short(stem, client, settings, is_there))
        if grant.allows:
            return QueryMeaning(name, short)
        if granted := [stem for stem in short if client.grant(stem).allows]:
            return QueryMeaning(granted[0], short)
        if settings.host_name in (name, *stems):  # programs look it up as they start
            return QueryMeaning(None)
    domains = (*settings.search, *client.own_search())
    if not _is_guess(name, client, domains, is_there) or (client.audited and exists(name)):
        return QueryMeaning(name)
    return None


def _stems(name: str, domains: tuple[str, ...]) -> list[str]:
    return [name.removesuffix("." + each) for each in domains if name.endswith("." + each)]


def _is_short(
    stem: str, client: DnsClient, settings: ResolverSettings, exists: Callable[[str], bool]
) -> bool:
    """Whether a rule on `stem` means what the machine's search list makes of it."""
    if stem in settings.hosts or stem == "localhost":
        return False
    if "." not in stem:
        return True
    grant, is_relative = client.grant(stem), stem.count(".") < settings.conf.ndots
    named = grant is NameGrant.EXACT or (grant is NameGrant.WILDCARD and is_relative)
    return named and not exists(stem)


def _is_guess(
    name: str, client: DnsClient, domains: tuple[str, ...], exists: Callable[[str], bool]
) -> bool:
    """Whether the walk that leads to this name also leads to a granted one."""
    stems, forbidden = _stems(name, domains), client.grant(name) is NameGrant.FORBIDDEN
    if any(client.grant(stem).allows for stem in stems if "." in stem or not forbidden):
        return True
    if forbidden:
        return False
    others = {f"{stem}.{domain}": None for stem in (name, *stems) for domain in domains}
    grants = {other: client.grant(other) for other in others}
    if NameGrant.EXACT in grants.values():
        return True
    # A wildcard on a search domain covers a guess for every name there is.
    covered = [other for other, grant in grants.items() if grant is NameGrant.WILDCARD]
    return any("." not in name or exists(other) for other in covered)
