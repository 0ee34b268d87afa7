"""Amounts of bytes as people write them, in policies and options alike."""

import re

# JSON Schema can use it too.
PATTERN = r"^ *([0-9]{1,18}(?:\.[0-9]{1,9})?) *(?:([kmgtKMGT])([iI])?)?[bB]? *$"


def in_bytes(text: str) -> int:
    """The bytes in `4096`, `500MB` or `2GiB`. Raises ValueError."""
    match = re.fullmatch(PATTERN, text)
    if not match:
        raise ValueError(f"{text[:80]!r} is not a size such as 500MB or 2GiB")
    number, unit, binary = match.groups()
    power = "KMGT".index(unit.upper()) + 1 if unit else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def shown(count: int) -> str:
    """Exact below 10 kB, and otherwise to three or four digits."""
    if count < 10_000:
        return f"{count:,} B"
    power = min((len(str(count)) - 1) // 3, 4)
    return f"{count / 1000**power:,.1f} {'kMGT'[power - 1]}B"
