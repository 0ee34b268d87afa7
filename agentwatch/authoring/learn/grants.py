"""The usages of one scope as its `args` and `allow`."""

from collections.abc import Iterator, Sequence
from typing import Any

from agentwatch.authoring.learn import anchors, arguments, folding
from agentwatch.authoring.learn.needs import Endpoint, Evidence, Usage
from agentwatch.policy.language.models import VERBS

_EPHEMERAL = range(32768, 61000)  # Linux's default for a port that the kernel picks


def of(usages: Sequence[Usage], evidence: Evidence) -> dict[str, Any]:
    found = list(arguments.find(usages, evidence.is_closed))
    allow: dict[str, list[Any]] = {
        verb: [each.grants[verb] for each in found if verb in each.grants] for verb in VERBS
    }
    written = _written(usages, evidence)
    for verb, paths in (("read", _read(usages, written, evidence)), ("write", written)):
        allow[verb] += [rule for _, rule in sorted(paths.items())]
    for verb in VERBS:
        allow[verb] += sorted({rule for usage in usages for rule in usage.rules[verb]})
        endpoints = {endpoint for usage in usages for endpoint in usage.endpoints[verb]}
        allow[verb] += dict.fromkeys(_targets(verb, endpoints, evidence))
    scope = {
        "args": {each.name: each.check for each in found},
        "allow": {verb: rules for verb, rules in allow.items() if rules},
    }
    return {key: value for key, value in scope.items() if value}


def _rules(paths: set[str], verb: str, evidence: Evidence) -> dict[str, Any]:
    """A folder that is closed is granted without its contents."""
    return {
        name: alone(name, verb) if evidence.is_closed_folder(name) else anchors.spell(name)
        for name in folding.fold(paths, folding.SIBLINGS[verb], evidence.is_closed)
    }


def alone(name: str, verb: str) -> dict[str, Any]:
    """The rule for a folder without its contents."""
    if verb == "read":
        return {"path": anchors.spell(name), "names_only": True}
    return {"path": anchors.spell(name), "except": [anchors.spell(name) + "/*/**"]}


def _read(usages: Sequence[Usage], written: dict[str, Any], evidence: Evidence) -> dict[str, Any]:
    trees = {name for name, rule in written.items() if isinstance(rule, str)}
    paths = {name for usage in usages for name in usage.files["read"]} - written.keys()
    paths.difference_update(*(usage.files["exec"] for usage in usages))  # scripts
    paths = {name for name in paths if not folding.is_covered(name, trees, evidence.is_closed)}
    rules = _rules(paths - {"."}, "read", evidence)  # listing `.` must not grant its files
    return {".": alone(".", "read"), **rules} if "." in paths else rules


def _written(usages: Sequence[Usage], evidence: Evidence) -> dict[str, Any]:
    paths = {name for usage in usages for name in usage.files["write"]}
    paths = {name for name in paths if not name.startswith(anchors.TMP)}  # one end of a rename
    bare = {"."} & paths
    paths -= bare
    held = {folder for name in paths for folder in anchors.above(name)} - {"."}
    ensured = {name for usage in usages for name in usage.ensured & held}
    # A write grant lets a run make the missing folders above it, so a closed one needs no rule.
    paths = (paths | ensured) - {name for name in ensured if evidence.is_closed(name)}
    for usage in usages:
        for name in sorted(usage.replaced & paths):
            folder = anchors.parent(name)
            if folder is None or folding.is_covered(name, paths, evidence.is_closed):
                continue
            # Landlock lets a name be removed only through a right on its folder.
            if folder == "." and (name not in usage.passing or evidence.is_closed(folder)):
                bare.add(folder)
            elif not evidence.is_closed(folder):
                paths.add(folder)
            else:
                who = usage.call.tool if usage.call else "the orchestrator"
                why = "only this file is; to remove it or to vary its name takes the folder"
                evidence.review[who, f"write {folder}, for {name}", why] += 1
    return {**{name: alone(name, "write") for name in bare}, **_rules(paths, "write", evidence)}


def _targets(verb: str, endpoints: set[Endpoint], evidence: Evidence) -> Iterator[str]:
    """A port that the kernel picked will be another next time."""
    picked = {
        port
        for usage in evidence.usages
        for _, port in usage.endpoints["listen"]
        if port in _EPHEMERAL
    }
    reached = {host for host, port in endpoints if port}
    for host, port in sorted(endpoints):
        if port in picked:
            if verb == "listen":
                yield f"{host}:0"
            yield f"{host}:{_EPHEMERAL[0]}-{_EPHEMERAL[-1]}"
        elif port or verb == "listen" or host not in reached:
            yield f"{host}:{port}"
