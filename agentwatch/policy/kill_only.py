"""The rules that can only be killed for, after the action has taken effect.

With no warden, the tracepoint engine refuses a file action only through Landlock, which grants
whole trees that exist, and through masks, which cover files that exist and are forbidden to the
whole run. A warden refuses the rest, but for reads of what no fanotify mark covers.
"""

import os
from collections.abc import Iterator

from agentwatch.core import landlock
from agentwatch.core.layout import RUN_ROOT
from agentwatch.core.paths import beneath
from agentwatch.policy import unmarked
from agentwatch.policy.binding.scan import Scan
from agentwatch.policy.bound import GUARD, FileRule
from agentwatch.policy.compile.compiler import Compiled, CompiledProfile
from agentwatch.policy.matching import patterns
from agentwatch.policy.mistakes import quote

_ENGINE = "the tracepoint engine cannot refuse, only kill for,"
_UNISOLATED = "as it has `isolate: none`"


def kill_only(compiled: Compiled, scanned: Scan, *, warden: bool = False) -> list[str]:
    """One line a rule, starting with its `file:line`."""
    if compiled.mode == "audit":
        return []
    if warden:
        return list(dict.fromkeys(_past_a_warden(compiled, scanned)))
    lines = []
    for name, scope in compiled.bound.scopes():
        for rule in scope.files:
            gaps = _of_forbid(rule, name, compiled, scanned) if rule.forbid else _of_grant(rule)
            lines += [f"{rule.rule}: {_ENGINE} {gap}" for gap in gaps]
        for grant in scope.arguments:
            if grant.verb == "write":
                gap = f"access beside `{{{grant.argument}}}` when that file does not exist yet"
                lines.append(f"{grant.rule}: {_ENGINE} {gap}")
    for where, who, _ in _unisolated(compiled):
        lines.append(f"{where}: {_ENGINE} {who} using another scope's files, {_UNISOLATED}")
    return list(dict.fromkeys(lines))


def _unisolated(compiled: Compiled) -> Iterator[tuple[str, str, CompiledProfile]]:
    """The place, the name and the narrowest profile of each tool that has `isolate: none`."""
    bound = compiled.bound
    for name, tool in bound.tools.items():
        if tool.isolate == "none":
            yield tool.scope.where, quote(name), compiled.profile(name, None)
    if bound.isolate == "none" and bound.unknown_tools == "allow":
        yield bound.every_tool.where, "an unlisted tool", compiled.residual


def _past_a_warden(compiled: Compiled, scanned: Scan) -> Iterator[str]:
    for name, scope in compiled.bound.scopes():
        for rule in scope.files:
            if rule.verb != "read" or not any(map(_is_unmarked, rule.roots)):
                continue
            gaps = _of_forbid(rule, name, compiled, scanned) if rule.forbid else _of_grant(rule)
            if any(gaps):
                what = quote(rule.text) if rule.forbid else f"what {quote(rule.text)} leaves out"
                why = "a warden sees no read of a FIFO, a device or /proc"
                yield f"{rule.rule}: {_ENGINE} a read of {what}: {why}"
    for where, who, profile in _unisolated(compiled):
        if paths := unmarked.withheld(compiled.run_trees, profile.trees):
            yield f"{where}: {_ENGINE} {who} reading {quote(paths[0])}, {_UNISOLATED}"


def _is_unmarked(path: str) -> bool:
    if beneath(path, "/proc") or (beneath(path, "/dev") and not beneath(path, "/dev/shm")):
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _is_wild(rule: FileRule) -> bool:
    return any(patterns.split(pattern)[1] not in ("", "**") for pattern in rule.patterns)


def _of_forbid(rule: FileRule, scope: str, compiled: Compiled, scanned: Scan) -> Iterator[str]:
    if rule.rule == GUARD or rule.verb == "exec":  # a program is killed before it has started
        return
    text = quote(rule.text)
    if rule.verb in ("connect", "listen"):
        yield f"use of the socket {text}, unless it is hidden at the start"
        return

    def granted(rights: int) -> bool:
        return any(
            own & rights and (beneath(root, tree) or beneath(tree, root))
            for tree, own in compiled.run_trees
            for root in rule.roots
        )

    if not granted(landlock.WRITE if rule.verb == "write" else landlock.READ):
        return
    kinds = ("hide",) if rule.verb == "read" else ("hide", "readonly")
    masks = [path for path, kind in scanned.masks if kind in kinds]
    if all(any(beneath(root, mask) for mask in masks) for root in rule.roots):
        return
    action = "a read or write" if rule.verb == "read" else "a write"
    if scope != "everywhere":
        yield f"{action} of {text} inside a granted folder; `everywhere` would mask it"
    elif _is_wild(rule) or rule.excepts or (rule.liftable and all(map(os.path.exists, rule.roots))):
        if not rule.rule.startswith("builtin:"):
            yield f"{action} of a file that matches {text} and was not found at the start"
    elif granted(landlock.WRITE):
        yield f"{action} of {text}, which does not exist yet"


def _of_grant(rule: FileRule) -> Iterator[str]:
    if rule.rule.startswith("builtin:") or rule.verb in ("connect", "listen"):
        return
    text = quote(rule.text)
    missing = [
        root for root in rule.roots if not beneath(root, RUN_ROOT) and not os.path.exists(root)
    ]
    if rule.verb == "write" and missing:
        yield f"access beside {text}, which does not exist yet; create it first"
    elif rule.roots and (_is_wild(rule) or rule.excepts):
        yield f"access in {rule.roots[0]} to what {text} leaves out"
