"""HTTP requests: what the judge is asked about one, and which origins need the proxy."""

import re
from collections.abc import Collection, Sequence

from agentwatch.policy.bound import Bound, BoundSecret, HttpRule
from agentwatch.policy.judge.actions import HttpUse, SecretUse
from agentwatch.policy.judge.profile import Verdict
from agentwatch.policy.judge.scopes import Grant
from agentwatch.policy.judge.verdicts import judge
from agentwatch.policy.matching import urls
from agentwatch.policy.matching.urls import Origin
from agentwatch.policy.mistakes import quote


def request(
    method: str, url: str, address: str | None = None, names: Sequence[str] = (), own: bool = False
) -> HttpUse:
    """With its path normalised. Raises ValueError for one that is malformed."""
    if not urls.TOKEN.fullmatch(method):
        raise ValueError(f"{quote(method)} is no method")
    origin, rest = urls.split(url)
    if re.search(r"[\x00-\x20\x7f#]", rest):
        raise ValueError("the URL holds a space, a control character or `#`")
    path, mark, query = rest.partition("?")
    address = address or (origin.host if origin.is_address else None)
    return HttpUse(
        method.upper(), origin, urls.without_dots(path), mark + query, address, tuple(names), own
    )


def judge_request(grants: Sequence[Grant], use: HttpUse, secrets: Sequence[str] = ()) -> Verdict:
    """`secrets` are those whose placeholders it has, each in the place that the secret names."""
    return judge(grants, use, *(SecretUse(name, use.origin) for name in secrets))


def sendable(bound: Bound, origin: Origin) -> list[BoundSecret]:
    """The secrets that may go to an origin, for a call that is granted them."""
    return [
        secret
        for secret in bound.secrets
        if any(urls.of_send_to(text).holds(origin) for text in secret.send_to)
    ]


def usable(bound: Bound, grants: Sequence[Grant], origin: Origin) -> list[BoundSecret]:
    """The secrets that these grants may send to an origin."""
    found = sendable(bound, origin)
    return [each for each in found if judge(grants, SecretUse(each.name, origin)).allowed]


def redirected(bound: Bound, held: Collection[str]) -> list[Origin]:
    """The origins that an `http` rule names, or a secret for which the run has a value."""
    ruled = (urls.of_rule(r.text).origin for _, scope in bound.scopes() for r in scope.http)
    texts = (text for secret in bound.secrets if secret.name in held for text in secret.send_to)
    return sorted({*ruled, *map(urls.of_send_to, texts)})


def why_refused(grants: Sequence[Grant], use: HttpUse, secrets: Sequence[str] = ()) -> str:
    """One sentence, for the body of a 403."""
    verdict = judge(grants, use)
    what = f"{use.method} {use.origin}{use.path}"
    if verdict.forbidden and not isinstance(verdict.sources[0], HttpRule):
        what = f"connecting to {use.origin.target}"
    for name in secrets if verdict.allowed else ():
        verdict, what = (
            judge(grants, SecretUse(name, use.origin)),
            f"sending {name} to {use.origin}",
        )
        if not verdict.allowed:
            break
    if verdict.forbidden:
        return f"{what} is forbidden by {verdict.rule}"
    return f"{what} is not granted at {verdict.rule}"
