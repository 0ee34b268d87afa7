"""How the `alerts` of several files join. A built-in's can be changed or turned off; no other."""

from collections.abc import Mapping

from agentwatch.policy.language.models import BUILTIN, WATCHED, Alert, WatchedStep
from agentwatch.policy.mistakes import PolicyError, quote, suggest

MAX_ALERTS = 128

_ADDED_UP = ("except_", "not_by")


def merged(
    old: Mapping[str, Alert], new: Mapping[str, Alert], warnings: list[str]
) -> dict[str, Alert]:
    joined = {**old, **new}
    for name in (name for name in new if name in old):
        base, own = old[name], new[name]
        if own.where.startswith(BUILTIN):  # listed after the file that changes it
            base, own = own, base
        if base.where.startswith(BUILTIN) or base.enabled is False or not base.then:
            joined[name] = _changed(base, own)
        else:
            joined[name] = base
            warnings.append(
                f"{own.where}: the alert {quote(name)} stays as it is at {base.where};"
                " give yours another name"
            )
    return joined


def _changed(base: Alert, own: Alert) -> Alert:
    given = {key: value for key, value in own if value is not None}
    for key in ("after", "then"):
        if key in given and (step := getattr(base, key)):
            given[key] = _changed_step(step, given[key])
    return base.model_copy(update=given)


def _changed_step(base: WatchedStep, own: WatchedStep) -> WatchedStep:
    """Each key that is given replaces the base's, but exceptions add up."""
    given = {key: getattr(own, key) for key in own.model_fields_set}
    given |= {key: getattr(base, key) + getattr(own, key) for key in _ADDED_UP}
    return base.model_copy(update=given)


def in_force(alerts: Mapping[str, Alert], warnings: list[str]) -> dict[str, Alert]:
    """Those that are not turned off, once all files are merged. Each must now be whole."""
    whole = [name for name, alert in alerts.items() if alert.then]
    kept = {}
    for name, alert in alerts.items():
        start = f"{alert.where}: the alert {quote(name)}"
        if alert.enabled is False:
            if not alert.then:
                hint = f"; {suggest(name, whole)}" if whole else ""
                warnings.append(f"{start} is turned off, but no base has it{hint}")
            continue
        if not alert.then:
            raise PolicyError(f"{start} has no `then`, which names the action that raises it")
        if alert.within and not alert.after:
            warnings.append(f"{start} has no `after`, so `within` has no effect")
        for step in (alert.after, alert.then):
            if step and not any(step.each()):
                raise PolicyError(
                    f"{step.where or alert.where}: a step of the alert {quote(name)} names no"
                    f" action; give one of {', '.join(WATCHED)}"
                )
        kept[name] = alert
    if len(kept) > MAX_ALERTS:
        raise PolicyError(f"{alert.where}: more alerts than the limit of {MAX_ALERTS}")
    return kept
