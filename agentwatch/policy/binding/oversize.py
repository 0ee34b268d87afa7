"""Refuses a list of paths that is sure to be too long, before seconds go into binding it."""

import os
from collections.abc import Iterator

from agentwatch.core.paths import absolute
from agentwatch.policy.binding.places import Places
from agentwatch.policy.language import models
from agentwatch.policy.matching import automata

_FEW = 4000  # rules that are bound and compiled in a moment


def refuse(policy: models.PolicyFile, places: Places) -> None:
    for scope in policy.scopes():
        for rules in (scope.allow, scope.forbid):
            if len(rules.read) + len(rules.write) + len(rules.exec) > _FEW:
                automata.refuse_literals(list(_separate(rules, places)), scope.where)


def _separate(rules: models.Rules, places: Places) -> Iterator[str]:
    """The plain paths that lie in no other rule, and so each need states of their own."""
    plain: set[str] = set()
    wide: set[str] = set()
    for verb, rule in rules.each():
        text = getattr(rule, rule.shorthand)
        if isinstance(rule, models.TargetRule) or models.PLACEHOLDER.fullmatch(text):
            continue
        if len(rule.model_fields_set) > 2 or text[0] in "$~" or "*" in text or "\\" in text:
            if text.startswith("**/") and text.strip("*/"):
                continue  # it has an automaton of its own
        elif verb != "exec" or "/" in text:
            path = absolute(text, places.disk.cwd)
            plain.add(path)
            if not os.path.isdir(path):
                continue
        found = places.of(text, rule.where, narrowing=True, program=verb == "exec")
        wide.update(place.root for place in found)
    top = None
    for path in sorted(path.rstrip("/") + "/" for path in plain | wide):
        if top is None or not path.startswith(top):
            top = path
            if path[:-1] in plain:
                yield path[:-1]
