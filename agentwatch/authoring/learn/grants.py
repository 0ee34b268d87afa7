"""The usages of one scope as its `args` and `allow`."""

from collections.abc import Iterator, Sequence
from typing import Any

from agentwatch.authoring.learn import anchors, arguments, ports, requests, shapes
from agentwatch.authoring.learn.files import FileGrants
from agentwatch.authoring.learn.needs import Evidence, Usage
from agentwatch.authoring.learn.varying import Generaliser
from agentwatch.policy.language.models import VERBS
from agentwatch.policy.matching import patterns

_MAX_COMPARED = 16


def of(usages: Sequence[Usage], evidence: Evidence) -> dict[str, Any]:
    touched = (name for usage in usages for each in usage.files.values() for name in each)
    programs = {name for usage in usages for name in usage.programs}
    names = Generaliser(touched, evidence, programs)
    found = list(arguments.find(usages, evidence, names))
    allow: dict[str, list[Any]] = {
        verb: [each.grants[verb] for each in found if verb in each.grants] for verb in VERBS
    }
    files = FileGrants(usages, evidence, names)
    for verb, paths in (("read", files.read), ("write", files.write)):
        allow[verb] += [rule for _, rule in sorted(paths.items())]
    allow["exec"] += _programs(programs, names, evidence)
    for verb in VERBS:
        rules = {_abstract(name, evidence) for usage in usages for name in usage.abstract[verb]}
        if verb in ("connect", "listen"):
            rules |= {_socket(name, names) for usage in usages for name in usage.files[verb]}
        allow[verb] += sorted(rules)
        endpoints = {endpoint for usage in usages for endpoint in usage.endpoints[verb]}
        allow[verb] += dict.fromkeys(ports.targets(verb, endpoints, evidence))
    seen = {rule for usage in usages for rule in usage.requests}
    allow["http"] = list(requests.rules(seen, evidence.generalised))
    allow["secrets"] = sorted({name for usage in usages for name in usage.secrets})
    scope = {
        "args": {each.name: each.check for each in found},
        "allow": {verb: rules for verb, rules in allow.items() if rules},
    }
    return {key: value for key, value in scope.items() if value}


def _programs(programs: set[str], names: Generaliser, evidence: Evidence) -> Iterator[Any]:
    if anchors.TMP in programs:
        why = "any program that the run puts in a temporary folder"
        evidence.generalised.setdefault(anchors.TMP, why)
    for general in sorted(set(map(names.general, sorted(programs)))):
        rule = names.rule(general)
        yield rule if isinstance(rule, str) else {"program": rule["path"], "except": rule["except"]}


def _abstract(name: str, evidence: Evidence) -> str:
    """Only a name that a run listened on may vary. Any other is some service's."""
    own = {each for usage in evidence.usages for each in usage.abstract["listen"]}
    shape = None
    if name in own:
        pairs = (
            shapes.of_pair(name, other, temporary=True) for other in sorted(own)[:_MAX_COMPARED]
        )
        shape = shapes.of(name, random=True, counters=True) or next(filter(None, pairs), None)
    if not shape or not shapes.has_stem(shape.text) or shape.text.count(anchors.ANY) > 2:
        return "unix:" + anchors.spell_socket(name)
    rule = "unix:" + "*".join(map(patterns.spell, shape.text.split(anchors.ANY)))
    evidence.generalised.setdefault(rule, f"{shape.why}, from {name}")
    return rule


def _socket(name: str, names: Generaliser) -> str:
    general = names.general(name)
    return "unix:" + (anchors.spell(name) if names.has_exceptions(general) else names.rule(general))
