"""Rules that match nothing, on this machine and in this folder."""

import os
from collections.abc import Iterator
from itertools import islice

from agentwatch.core.layout import RUN_ROOT
from agentwatch.core.paths import beneath
from agentwatch.policy.bound import Bound, FileRule
from agentwatch.policy.matching import patterns
from agentwatch.policy.matching.index import path_matcher
from agentwatch.policy.mistakes import quote
from agentwatch.policy.pitfalls import nearby
from agentwatch.policy.pitfalls.rules import is_own

_MAX_ENTRIES = 2000  # looked at for one wildcard; past that it is left in peace
_MAX_SEARCHES = 50


def find(bound: Bound) -> Iterator[str]:
    rules = [rule for _, scope in bound.scopes() for rule in scope.as_written().files]
    writable = {root for r in rules if r.verb == "write" and not r.forbid for root in r.roots}
    searches = 0
    for rule in filter(is_own, rules):
        if not rule.roots or any(beneath(root, RUN_ROOT) for root in rule.roots):
            continue
        may_appear = any(beneath(root, folder) for root in rule.roots for folder in writable)
        problem = None
        if not any(map(os.path.lexists, rule.roots)):
            problem = _missing(rule, may_appear)
        elif rule.verb == "exec" and not rule.forbid and all(map(_cannot_run, rule.roots)):
            problem = "it is not executable; `chmod +x` it"
        elif not rule.forbid and not may_appear and _is_wild(rule):
            searches += 1
            if searches <= _MAX_SEARCHES and not _may_match(rule):
                problem = f"no file in {rule.roots[0]} fits it; `*` stays within a name"
        about = f"{rule.rule}: {quote(rule.text)} "
        if problem and not any(told.startswith(about) for told in bound.warnings):
            yield f"{about}matches nothing: {problem}"
    yield from _of_tools(bound, writable)


def _missing(rule: FileRule, may_appear: bool) -> str | None:
    """A file that is absent here is often forbidden on purpose, for the sake of other machines."""
    if rule.verb == "write" and not rule.forbid:
        return None
    if rule.forbid and rule.verb == "exec" and "/" not in rule.text:
        return None
    if near := nearby.near(rule.roots[0]):
        return f"{rule.roots[0]} does not exist; did you mean {quote(os.path.basename(near))}?"
    if may_appear or (rule.forbid and rule.text.startswith(("~", "/", "unix:"))):
        return None
    return f"{rule.roots[0]} does not exist"


def _cannot_run(path: str) -> bool:
    return os.path.isfile(path) and not os.stat(path).st_mode & 0o111


def _is_wild(rule: FileRule) -> bool:
    return any(patterns.split(pattern)[1] not in ("", "**") for pattern in rule.patterns)


def _may_match(rule: FileRule) -> bool:
    if any(root == "/" or beneath(root, "/proc") for root in rule.roots):
        return True
    matcher = path_matcher(rule.patterns)
    paths = list(islice(_walk(rule.roots), _MAX_ENTRIES))
    return len(paths) == _MAX_ENTRIES or any(map(matcher.matches, paths))


def _walk(roots: tuple[str, ...]) -> Iterator[str]:
    for root in roots:
        for folder, folders, files in os.walk(root):
            yield from (f"{folder}/{name}" for name in folders + files)


def _of_tools(bound: Bound, writable: set[str]) -> Iterator[str]:
    for tool in bound.tools.values():
        for scope in (tool.scope, *(tool.roles or {}).values()):
            for grant in (grant for grant in scope.arguments if grant.verb != "write"):
                for root in grant.roots:
                    appears = any(beneath(root, folder) for folder in (*writable, RUN_ROOT))
                    if not appears and not os.path.lexists(root):
                        yield (
                            f"{grant.rule}: the `within` of `{{{grant.argument}}}` matches nothing:"
                            f" {root} does not exist"
                        )
