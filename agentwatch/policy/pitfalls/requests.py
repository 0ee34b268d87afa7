"""`http` rules and secrets that do not limit, or do not allow, what they seem to."""

from collections.abc import Iterator

from agentwatch.policy.bound import Bound, BoundScope, HttpRule
from agentwatch.policy.judge.actions import AddressUse, HttpUse
from agentwatch.policy.judge.profile import Profile, Verdict
from agentwatch.policy.judge.scopes import Grant
from agentwatch.policy.judge.verdicts import judge
from agentwatch.policy.matching import targets, urls
from agentwatch.policy.mistakes import quote
from agentwatch.policy.pitfalls.rules import is_own

_MAX_RULES = 100  # of one scope


def find(bound: Bound) -> Iterator[str]:
    for chain in [(bound.everywhere,), *bound.chains()]:
        grants = [rule for rule in chain[-1].http if not rule.forbid and is_own(rule)]
        if not grants:
            continue
        profile = Profile("", "", chain)
        without_http = Profile("", "", [scope.as_written() for scope in chain])
        for rule in grants[:_MAX_RULES]:
            if problem := _of_grant(rule, profile, without_http):
                yield f"{rule.rule}: {quote(rule.text)} {problem}"
    for secret in filter(is_own, bound.secrets):
        for origin in map(urls.of_send_to, secret.send_to):
            if origin.scheme == "http" and not _is_loopback(origin):
                yield f"{secret.rule}: {secret.name} would reach {origin} unencrypted"


def unused(bound: Bound) -> Iterator[str]:
    """Left to `check`, as a secret may be declared only to keep its value from the run."""
    granted = {r.text for _, scope in bound.scopes() for r in scope.secrets if not r.forbid}
    for secret in filter(is_own, bound.secrets):
        if secret.name not in granted:
            yield (
                f"{secret.rule}: no scope may use {secret.name}, so no request gets its value;"
                f" add `allow: {{secrets: [{secret.name}]}}` to a tool"
            )
    for chain in bound.chains():
        if chain[-1] is not bound.every_tool or bound.unknown_tools == "allow":
            yield from _unreachable(chain)


def _unreachable(chain: tuple[BoundScope, ...]) -> Iterator[str]:
    if any(grant.verb == "connect" for scope in chain for grant in scope.arguments):
        return
    profile = Profile("", chain[-1].where, chain)
    hosts = [target.host for target in profile.targets() if target.host]
    for rule in filter(is_own, chain[-1].secrets):
        origins = list(map(urls.of_send_to, rule.send_to))
        named = any(
            targets.host_matches(each.host, host)
            for each in origins
            for host in hosts
            if each.host[0] == "*"
        )
        if origins and not (
            rule.forbid or named or any(_connection(profile, each).allowed for each in origins)
        ):
            yield (
                f"{rule.rule}: {rule.text} can go to {origins[0]}, but nothing grants that here;"
                " add an `http` or a `connect` grant"
            )


def _connection(profile: Profile, origin: urls.Origin) -> Verdict:
    use = _some_request("GET", origin, "/")
    return judge(
        [Grant(profile)], AddressUse("connect", use.address, origin.port, [use.origin.host])
    )


def _of_grant(rule: HttpRule, profile: Profile, without_http: Profile) -> str | None:
    method, origin, path = urls.of_rule(rule.text)
    if (verdict := judge([Grant(profile)], _some_request(method, origin, path))).forbidden:
        forbid = quote(_text(verdict.sources[0]))
        return f"is shadowed: the forbid {forbid} at {verdict.rule} always wins"
    wide = _connection(without_http, origin)
    if wide.allowed and (method, path) != ("*", "/**"):
        return (
            f"limits nothing: `connect: {_text(wide.sources[0])}` at {wide.rule} allows every"
            " request there. Narrow that, or use `forbid`"
        )
    return None


def _text(source: object) -> str:
    return str(getattr(source, "text", ""))


def _some_request(method: str, origin: urls.Origin, path: str) -> HttpUse:
    address = origin.host if origin.is_address else "127.0.0.1" if _is_loopback(origin) else None
    origin = origin._replace(host=origin.host.replace("*", "any-name"))
    return HttpUse(
        method, origin, path.replace("**", "any/name").replace("*", "any-name"), "", address
    )


def _is_loopback(origin: urls.Origin) -> bool:
    if not origin.is_address:
        return origin.host.rpartition(".")[2] == "localhost"
    return any(targets.address(origin.host) in network for network in targets.LOOPBACK)
