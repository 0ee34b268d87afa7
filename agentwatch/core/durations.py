"""Lengths of time as people write them, in policies, options and variables alike."""

import re

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_NUMBER = r"(?:[0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"
_PART = rf"({_NUMBER}) ?([mM][sS]|[smhdwSMHDW]) ?"
# Where a bare number means seconds. JSON Schema can use it too.
PATTERN = rf"^(?:{_NUMBER}|(?:{_PART})+)$"


def is_duration(text: str) -> bool:
    return bool(re.fullmatch(f"(?:{_PART})+", text.strip()))


def seconds(text: str, *, bare: bool = False) -> float:
    """The seconds in `250ms`, `90s`, `10m`, `1h30m`, `7d` or `2w`. Raises ValueError.

    With `bare`, a number without a unit is seconds.
    """
    if bare and re.fullmatch(_NUMBER, text.strip()):
        return float(text)
    if not is_duration(text):
        raise ValueError(f"{text[:80]!r} is not a duration such as 90s, 10m, 1h30m or 30d")
    parts = re.findall(_PART, text)
    if parts[0][1] == "M":  # `prune --older-than 6M` must not be taken for six minutes
        raise ValueError(
            f"{text[:80]!r} could mean months or minutes; write days as d, minutes as m"
        )
    return sum(float(number) * _SECONDS[unit.lower()] for number, unit in parts)
