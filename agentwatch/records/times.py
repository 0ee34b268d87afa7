"""Times and lengths of time, between nanoseconds and what people read and type."""

import re
import time
from datetime import datetime, timezone
from functools import lru_cache

from agentwatch.core.errors import AgentwatchError

SECOND = 1_000_000_000

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(r"(\d{1,12}(?:\.\d{1,9})?)([smhdw])")
_FRACTION = re.compile(r"(?<=:\d\d)\.(\d+)")
_LATEST = (1 << 63) - 1000


def show(nanoseconds: int) -> str:
    """RFC 3339 in UTC, to the microsecond."""
    seconds, rest = divmod(nanoseconds, SECOND)
    return f"{_second(seconds)}.{rest // 1000:06d}Z"


def show_optional(nanoseconds: int | None) -> str | None:
    return None if nanoseconds is None else show(nanoseconds)


@lru_cache(maxsize=64)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def duration(text: str) -> int:
    """Nanoseconds in `90s`, `10m`, `1h30m`, `7d` or `2w`."""
    if not text or _DURATION.sub("", text):
        raise AgentwatchError(f"{text!r} is not a length of time such as 90s, 10m, 12h or 30d")
    total = sum(float(number) * _UNITS[unit] for number, unit in _DURATION.findall(text))
    return min(round(total * SECOND), _LATEST)


def parse(text: str) -> int:
    """Nanoseconds since the epoch for an RFC 3339 time, a date, or a length of time ago."""
    if text and not _DURATION.sub("", text):
        return time.time_ns() - duration(text)
    fraction = _FRACTION.search(text)
    try:
        moment = datetime.fromisoformat(_FRACTION.sub("", text).upper().replace("Z", "+00:00"))
    except ValueError:
        raise AgentwatchError(
            f"{text!r} is neither a time such as 2026-01-31T12:00:00Z nor an age such as 10m"
        ) from None
    seconds = int(moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp())
    rest = int(fraction[1][:9].ljust(9, "0")) if fraction else 0
    return max(-_LATEST, min(seconds * SECOND + rest, _LATEST))
