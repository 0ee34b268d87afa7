"""A policy's alerts on one machine. Their paths are bound as those of forbids are."""

from collections.abc import Iterable, Mapping

from agentwatch.policy.binding.places import Places
from agentwatch.policy.bound import BoundAlert, BoundStep, FileRule, NetworkRule
from agentwatch.policy.language import models
from agentwatch.policy.mistakes import PolicyError

MAX_TEXT = 1 << 16


def bind_alerts(alerts: Mapping[str, models.Alert], places: Places) -> tuple[BoundAlert, ...]:
    bound = tuple(
        BoundAlert(
            name,
            alert.where,
            alert.severity or "medium",
            _step(alert.then, places),
            _step(alert.after, places) if alert.after else None,
            alert.within or "call",
        )
        for name, alert in alerts.items()
        if alert.then
    )
    size = 0
    for alert in bound:
        size += _size(alert.then) + (_size(alert.after) if alert.after else 0)
        if size > MAX_TEXT:
            raise PolicyError(
                f"{alert.rule}: the alerts' patterns pass the limit of {MAX_TEXT:,} characters"
            )
    return bound


def _size(step: BoundStep) -> int:
    size = sum(map(len, (*step.excepts, *step.tools, *step.by, *step.not_by)))
    for rule in step.files:
        arguments = sum(len(word) + 1 for words in rule.args or () for word in words)
        size += sum(len(each) * len(rule.args or [()]) + arguments for each in rule.patterns)
        size += sum(map(len, rule.excepts))
    return size


def _step(step: models.WatchedStep, places: Places) -> BoundStep:
    def bound(texts: Iterable[str], where: str, program: bool = False) -> tuple[str, ...]:
        found: list[str] = []
        for text in texts:
            if text.startswith("unix:@"):
                found.append(text.removeprefix("unix:"))
                continue
            for place in places.of(
                text.removeprefix("unix:"), where, narrowing=True, program=program
            ):
                found += place.patterns
        return tuple(dict.fromkeys(found))

    files, network, signals = [], [], []
    for verb, rule in step.each():
        text, where = getattr(rule, rule.shorthand), rule.where
        if verb == "signal":
            signals.append((text, rule.detail or "*"))
        elif rule.shorthand == "target" and not text.startswith("unix:"):
            network.append(NetworkRule(where, verb, False, text, excepts=tuple(rule.except_)))
        else:
            program, args = verb == "exec", getattr(rule, "args", None)
            files.append(
                FileRule(
                    where,
                    verb,
                    False,
                    text,
                    bound([text], where, program),
                    excepts=bound(rule.except_, where, program),
                    args=None if args is None else tuple(map(tuple, args)),
                )
            )
    return BoundStep(
        tuple(files),
        tuple(network),
        tuple(signals),
        bound(step.except_, step.where),
        tuple(step.tools),
        tuple(step.by),
        tuple(step.not_by),
        step.skip_searches,
        step.skip_orchestrator,
    )
