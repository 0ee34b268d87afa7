"""Whether an action is one that a step of an alert names."""

import functools
from collections.abc import Callable, Iterable, Sequence

from agentwatch.analysis.alerts.sightings import Sighting
from agentwatch.core.layout import RUN_TMP
from agentwatch.policy.bound import BoundAlert, BoundStep, FileRule, NetworkRule
from agentwatch.policy.judge.profile import argv_words
from agentwatch.policy.matching import patterns, targets
from agentwatch.policy.matching.regexes import WordSet

# The names that lead to an address, and whether it is one of the machine's own.
Locate = Callable[[str], tuple[Sequence[str], bool]]


def _paths(bound: Iterable[str]) -> WordSet:
    return WordSet(map(patterns.path_word, bound))


def _names(texts: Iterable[str]) -> WordSet:
    return WordSet(map(patterns.text_word, texts))


class StepMatcher:
    def __init__(self, step: BoundStep) -> None:
        self.step = step
        self.verbs = {rule.verb for rule in step.files} | {rule.verb for rule in step.network}
        self.verbs |= {"signal"} if step.signals else set()
        self._excepts = _paths(step.excepts)
        self._tools, self._by, self._not_by = map(_names, (step.tools, step.by, step.not_by))
        self._signals = [(kind, _names([detail])) for kind, detail in step.signals]
        # Rules that differ only in their patterns become one.
        groups: dict[tuple[str, tuple[str, ...]], list[str]] = {}
        for rule in (rule for rule in step.files if rule.args is None):
            groups.setdefault((rule.verb, rule.excepts), []).extend(rule.patterns)
        self._files = [
            (verb, _paths(bound), _paths(excepts)) for (verb, excepts), bound in groups.items()
        ]
        self._commands = [
            tuple(map(WordSet, argv_words(rule))) for rule in step.files if rule.args is not None
        ]

    def admits(self, seen: Sighting, tool: str | None) -> bool:
        """Whether the step is about whoever did this."""
        step = self.step
        if step.tools and not (tool and self._tools.matches(tool)):
            return False
        if seen.signal:  # it is a whole call's
            return True
        if step.by and not self._by.matches(seen.program):
            return False
        return not self._not_by.matches(seen.program)

    def names(self, seen: Sighting, alias: str | None, locate: Locate) -> bool:
        """`alias` is the path's name beneath `${tmp}`, if it has one."""
        if seen.signal:
            return any(
                kind == seen.signal and detail.matches(seen.detail or "")
                for kind, detail in self._signals
            )
        paths = [path for path in (seen.path, alias) if path]
        if self.step.excepts and any(map(self._excepts.matches, paths)):
            return False
        if seen.address or seen.host:
            rules = [rule for rule in self.step.network if rule.verb == seen.verb]
            return any(_reaches(rule, seen, locate) for rule in rules)
        for verb, named, excepts in self._files:
            is_named = verb == seen.verb and any(map(named.matches, paths))
            if is_named and not any(map(excepts.matches, paths)):
                return True
        commands = ["".join(word + "\0" for word in (path, *seen.argv[1:])) for path in paths]
        return seen.verb == "exec" and any(
            any(map(named.matches, commands)) and not any(map(excepts.matches, commands))
            for named, excepts in self._commands
        )


def _reaches(rule: NetworkRule, seen: Sighting, locate: Locate) -> bool:
    """A host that only a company's proxy has resolved has no address."""
    known, own = locate(seen.address) if seen.address else ((), False)
    place = targets.address(seen.address, seen.verb != "listen") if seen.address else None
    # Many names may lead to one address. The one that was used decides, if that is known.
    names = (seen.host,) if seen.host else tuple(known)

    def matches(text: str) -> bool:
        found = targets.parse(text)
        return any(targets.matches(each, place, seen.port or 0, names, own) for each in found)

    return matches(rule.text) and not any(map(matches, rule.excepts))


class AlertBook:
    """The alerts of one policy, compiled."""

    def __init__(self, alerts: tuple[BoundAlert, ...]) -> None:
        self.rules = [
            (alert, alert.after and StepMatcher(alert.after), StepMatcher(alert.then))
            for alert in alerts
        ]
        steps = [step for _, *both in self.rules for step in both if step]
        self.verbs = {verb for step in steps for verb in step.verbs}
        files: list[FileRule] = [rule for step in steps for rule in step.step.files]
        bound = [pattern for rule in files if rule.verb != "exec" for pattern in rule.patterns]
        self.paths = _paths(bound)  # a path that it does not match interests no rule
        self.names_temporary = any(pattern.startswith(RUN_TMP) for pattern in bound)


@functools.lru_cache(32)
def book_of(alerts: tuple[BoundAlert, ...]) -> AlertBook:
    return AlertBook(alerts)
