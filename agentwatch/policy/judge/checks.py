"""Checks on the value of one argument. A reason never repeats the value, which may be secret."""

import math
import re
from typing import Any

from agentwatch.policy.bound import BoundCheck
from agentwatch.policy.matching import expressions

_NUMBER = re.compile(r"[-+]?[0-9]{1,30}(\.[0-9]{1,30})?")


class Miss(Exception):
    """Completes a sentence that starts with the argument's name."""


def apply(check: BoundCheck, value: Any) -> Any:
    """The value, clamped where the check says so. Each item of a list must pass by itself."""
    if value is None and check.allowed_values is not None and None in check.allowed_values:
        return None
    if check.max_length is not None:
        value = _fit(value, check.max_length, check.constrain)
    if isinstance(value, list):
        return [_item(check, item) for item in value]
    return _item(check, value)


def _fit(value: Any, limit: int, constrain: bool) -> Any:
    if type(value) in (int, float) and len(str(value)) <= limit:
        return value
    if not isinstance(value, str | list):
        raise Miss(f"must be text or a list, with a length of at most {limit}")
    if len(value) > limit and not constrain:
        raise Miss(f"has a length of {len(value)}, over the limit of {limit}")
    return value[:limit]


def _item(check: BoundCheck, value: Any) -> Any:
    if check.min is not None or check.max is not None:
        value = _clamp(check, value)
    if check.pattern is not None:
        data = str(value).encode("utf-8", "surrogatepass")
        if type(value) not in (str, int) or not expressions.regex(check.pattern).fullmatch(data):
            raise Miss(f"does not match the pattern {check.pattern}")
    if check.allowed_values is not None and not any(_same(value, v) for v in check.allowed_values):
        listed = ", ".join(map(str, check.allowed_values[:20]))
        raise Miss(f"is not one of the allowed values ({listed})")
    return value


def _number(value: Any) -> float | None:
    """Models and command lines often spell a number as text."""
    if isinstance(value, str) and (found := _NUMBER.fullmatch(value)):
        return float(value) if found[1] else int(value)
    return value if type(value) is int or (type(value) is float and math.isfinite(value)) else None


def _clamp(check: BoundCheck, value: Any) -> Any:
    number = _number(value)
    if number is None:
        raise Miss("is not a number")
    if check.min is not None and number < check.min:
        limit, miss, whole = check.min, "below the minimum", math.ceil(check.min)
    elif check.max is not None and number > check.max:
        limit, miss, whole = check.max, "above the maximum", math.floor(check.max)
    else:
        return value
    if not check.constrain:
        raise Miss(f"is {miss} of {limit}")
    fits = (check.min is None or whole >= check.min) and (check.max is None or whole <= check.max)
    clamped = whole if isinstance(number, int) and fits else limit
    return str(clamped) if isinstance(value, str) else clamped


def _same(value: Any, allowed: Any) -> bool:
    if isinstance(value, str) and type(allowed) in (int, float, bool):
        return value == str(allowed).lower()
    return isinstance(value, bool) == isinstance(allowed, bool) and bool(value == allowed)
