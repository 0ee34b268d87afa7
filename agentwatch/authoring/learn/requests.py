"""Recorded requests as `http` rules, and the `secrets` that the runs had."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote

from agentwatch.policy.bound import BoundSecret
from agentwatch.policy.judge.from_records import request_of
from agentwatch.policy.judge.redact import MASK
from agentwatch.policy.matching import urls
from agentwatch.records.event import Event

_ID = re.compile(r"[0-9]+|(?=.*[0-9])[0-9a-fA-F-]{12,}")
_MOST_PATHS = 12  # for one method and origin


def exact(event: Event) -> str | None:
    """The rule for this request alone, but for what is masked. None if no rule can name it."""
    use = request_of(event)
    if use is None or (event.cut and not use.query):
        return None
    names = ("*" if MASK in name else quote(name, "%!$&'()+,;=:@") for name in use.path.split("/"))
    rule = f"{use.method} {use.origin}{'/'.join(names)}"
    try:
        return rule if urls.path_matches(urls.of_rule(rule).path, use.path) else None
    except ValueError:
        return None


def general(rule: str) -> str:
    """With `*` for each name that is a number or an id."""
    method, origin, path = urls.of_rule(rule)
    names = ["*" if _ID.fullmatch(name) else name for name in path.split("/")]
    return f"{method} {origin}{'/'.join(names)}" if names.count("*") <= 8 else rule


def rules(seen: Iterable[str], generalised: dict[str, str]) -> Iterator[str]:
    paths: dict[str, set[str]] = defaultdict(set)
    why = {}
    for rule in sorted(seen):
        method, origin, path = urls.of_rule(wider := general(rule))
        paths[f"{method} {origin}"].add(path)
        if "*" in path:
            why[wider] = f"a name that varies, from {urls.of_rule(rule).path}"
    for start, own in paths.items():
        if len(own) > _MOST_PATHS:
            shared = os.path.commonpath(map(os.path.dirname, own)).rstrip("/")
            why[start + (tree := shared + "/**")] = f"{len(own)} paths"
            own = {tree}
        for rule in (start + path for path in sorted(own)):
            if rule in why:
                generalised.setdefault(rule, why[rule])
            yield rule


def declaration(secret: BoundSecret, name_of: Callable[[str], str]) -> dict[str, Any]:
    """`name_of` spells a path."""
    written = {
        "send_to": [*secret.send_to, *(f"${{{name}}}" for name in secret.variables)],
        "header": secret.header != "authorization" and secret.header,
        "query": secret.query,
        "file": secret.is_file_named and name_of(secret.file),
        "optional": secret.optional,
    }
    return {key: value for key, value in written.items() if value}
