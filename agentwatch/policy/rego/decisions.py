"""What `data.agentwatch.decision` says of a call, wherever it is evaluated."""

from collections.abc import Callable
from typing import Any, NamedTuple

from agentwatch.policy.bound import BoundRego

_LONGEST_REASON = 1000
_KINDS: dict[str, tuple[type, ...]] = {
    "allow": (bool,),
    "reason": (str, type(None)),
    "approval": (bool, type(None)),
}


class RegoDecision(NamedTuple):
    allow: bool
    reason: str | None  # with the place of the rule; None for a plain yes
    approval: bool = False


def ask(rego: BoundRego, call: Callable[[], dict[str, Any]]) -> RegoDecision:
    """Anything but a clear yes is a no. `call` gives the input, or raises ValueError."""
    try:
        value = _value(rego, call())
    except ValueError as error:
        cause = str(error)[:_LONGEST_REASON]
        return RegoDecision(False, f"{rego.name} gave no decision: {cause} ({rego.rule})")
    said = (value.get("reason") or "")[:_LONGEST_REASON]
    reason = f"{said} ({rego.name})" if said else None
    if not value["allow"]:
        return RegoDecision(False, reason or f"{rego.name} does not allow it ({rego.rule})")
    if value.get("approval"):
        return RegoDecision(True, reason or f"{rego.name} wants an approval", True)
    return RegoDecision(True, reason)


def _value(rego: BoundRego, call: dict[str, Any]) -> dict[str, Any]:
    if rego.text is None:
        from agentwatch.policy.rego import opa

        answer = opa.evaluate(rego.name, call, rego.timeout)
    else:
        from agentwatch.policy.rego import workers

        answer = workers.evaluate(rego.text, rego.name, call, rego.timeout)
    if "result" not in answer:
        raise ValueError(answer.get("error", "`decision` is undefined"))
    value = {"allow": answer["result"]} if type(answer["result"]) is bool else answer["result"]
    if not isinstance(value, dict):
        raise ValueError("`decision` must be true, false or an object with `allow`")
    for key, kinds in _KINDS.items():
        if not isinstance(value.get(key), kinds):
            kind = "text" if str in kinds else "true or false"
            raise ValueError(f"the `{key}` of `decision` must be {kind}")
    return value
