"""Times and lengths of time, between nanoseconds and what people read and type."""

import re
import time
from datetime import datetime, timezone
from functools import lru_cache

from agentwatch.core import durations
from agentwatch.core.errors import AgentwatchError

SECOND = 1_000_000_000

_FRACTION = re.compile(r"(?<=:\d\d)\.(\d+)")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_CLOCK = re.compile(r"[T ]\d\d(:?\d\d)?(:?\d\d)?")
_LATEST = (1 << 63) - 1000


def show(nanoseconds: int) -> str:
    """RFC 3339 in UTC, to the microsecond."""
    seconds, rest = divmod(nanoseconds, SECOND)
    return f"{_second(seconds)}.{rest // 1000:06d}Z"


def show_optional(nanoseconds: int | None) -> str | None:
    return None if nanoseconds is None else show(nanoseconds)


def to_the_second(shown: str) -> str:
    """A time from `show`, without its fraction."""
    return shown.partition(".")[0] + "Z"


def date(shown: str) -> str:
    """The day of a time from `show`."""
    return shown.partition("T")[0]


def clock(shown: str, *, precise: bool = False) -> str:
    """The time of day of a time from `show`, to the second or else to the millisecond."""
    return shown.partition("T")[2][: len("00:00:00.000" if precise else "00:00:00")]


@lru_cache(maxsize=64)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def duration(text: str) -> int:
    """A length of time, in nanoseconds."""
    try:
        return min(round(durations.seconds(text) * SECOND), _LATEST)
    except ValueError as error:
        raise AgentwatchError(str(error)) from None


def parse(text: str) -> int:
    """Nanoseconds since the epoch for an RFC 3339 time, a date, a time of today, or an age."""
    if durations.is_duration(text):
        return time.time_ns() - duration(text)
    fraction = _FRACTION.search(text)
    try:
        moment = datetime.fromisoformat(_spelt_out(text))
    except ValueError:
        raise AgentwatchError(
            f"{text!r} is neither a time such as 2026-01-31T12:00:00Z, 2026-01-31 or 12:00:00"
            " nor an age such as 10m"
        ) from None
    seconds = int(moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp())
    rest = int(fraction[1][:9].ljust(9, "0")) if fraction else 0
    return max(-_LATEST, min(seconds * SECOND + rest, _LATEST))


def parse_end(text: str) -> int:
    """As `parse`, but the last microsecond of the day, minute or second that the text names."""
    start = parse(text)
    if durations.is_duration(text):
        return start
    if fraction := _FRACTION.search(text):
        length = max(SECOND // 10 ** len(fraction[1][:9]), 1000)
    elif clock := _CLOCK.search(_spelt_out(text)):
        length = SECOND * (1 if clock[2] else 60 if clock[1] else 3600)
    else:
        length = SECOND * 24 * 3600
    return min(start + length - 1000, _LATEST)


def _spelt_out(text: str) -> str:
    """With a date, with its zone in digits, and with no fraction."""
    text = _FRACTION.sub("", text).upper().removesuffix(" UTC").replace("Z", "+00:00")
    if _TIME_OF_DAY.match(text):
        return f"{date(show(time.time_ns()))}T{text if text[2] == ':' else '0' + text}"
    return text
