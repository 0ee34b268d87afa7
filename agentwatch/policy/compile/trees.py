"""Grants as Landlock trees: coarser than the rules, and never narrower."""

import os
from collections.abc import Iterable, Iterator

from agentwatch.core import landlock
from agentwatch.core.landlock import Tree
from agentwatch.core.layout import RUN_ROOT
from agentwatch.core.paths import ancestors, beneath
from agentwatch.policy import verbs
from agentwatch.policy.bound import Bound, BoundScope, FileRule


def of_scopes(bound: Bound, scopes: Iterable[BoundScope], *, arguments: bool = False) -> list[Tree]:
    """With `arguments`, also all that a grant from an argument could come to."""
    rights = dict.fromkeys(bound.loaders, landlock.READ | landlock.EXEC)
    children = False
    for scope in scopes:
        children = children or any(rule.children for rule in scope.files)
        found = [tree for rule in scope.files if not rule.forbid for tree in of_rule(rule)]
        for grant in scope.arguments if arguments else ():
            found += [(root, verbs.RIGHTS[grant.verb]) for root in grant.roots]
        for path, more in found:
            rights[path] = rights.get(path, 0) | more
    if children:
        # Not `/`: to Landlock, running a file includes reading it, so it would refuse no read.
        for path, own in rights.items():
            rights[path] = own | landlock.EXEC if own & landlock.READ else own
    # Landlock knows a file by its inode. One that may be replaced needs its rights from above.
    for path, own in list(rights.items()):
        for folder in ancestors(path) if own & landlock.EXEC else ():
            if rights.get(folder, 0) & landlock.WRITE:
                rights[folder] |= landlock.EXEC
    return without_repeats(rights)


def without_repeats(rights: dict[str, int]) -> list[Tree]:
    """The trees that add something to those above them."""
    return [(path, own) for path, own in sorted(rights.items()) if own & ~inherited(rights, path)]


def socket_roots(bound: Bound) -> set[str]:
    """The paths that hold every granted socket file, the run's own apart."""
    return {
        root
        for rule in bound.file_grants()
        if rule.verb == "connect"
        for root in rule.roots
        if not beneath(root, RUN_ROOT)
        # A service that this machine lacks must not open up all of /run.
        if os.path.exists(root) or not rule.rule.startswith("builtin:")
    }


def of_sockets(bound: Bound) -> list[Tree]:
    """Folders, not files: a server that restarts makes a new socket file."""
    folders = {RUN_ROOT}
    for root in socket_roots(bound):
        folders.add(next(filter(os.path.isdir, (root, *ancestors(root)))))
    return [(folder, landlock.CONNECT) for folder in sorted(folders)]


def roots_of_kept_rules(old: Bound, new: Bound) -> set[str]:
    """What `new` grants only by rules that `old` had too. Variables may stand for more by now."""
    had = {(rule.verb, rule.text, rule.listing) for rule in old.file_grants()}
    kept, added = set[str](), set[str]()
    for rule in new.file_grants():
        (kept if (rule.verb, rule.text, rule.listing) in had else added).update(rule.roots)
    return kept - added


def of_rule(rule: FileRule) -> Iterator[Tree]:
    rights = landlock.LIST if rule.listing else verbs.RIGHTS[rule.verb]
    return ((root, rights) for root in rule.roots if rights)


def inherited(rights: dict[str, int], path: str) -> int:
    found = 0
    for folder in ancestors(path):
        found |= rights.get(folder, 0)
    return found
