"""A span's place in its trace, as W3C Trace Context writes it."""

import hashlib
import re
from typing import NamedTuple

VARIABLE = "TRACEPARENT"

_FORM = r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"


class SpanRef(NamedTuple):
    """A call's span has the call's uid for its id."""

    trace_id: str
    span_id: str
    flags: str = "01"  # sampled

    def __str__(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-{self.flags}"


def parse(text: object) -> SpanRef | None:
    """None if it is malformed, as the standard has such a value ignored."""
    match = re.fullmatch(_FORM, text.strip()) if isinstance(text, str) else None
    if match is None or (match[1] == "00" and match[5]):
        return None
    return SpanRef(match[2], match[3], match[4])


def derived(name: str) -> SpanRef:
    """The same ids for the same name, so that they need not be stored."""
    digest = hashlib.sha256(name.encode()).hexdigest()
    return SpanRef(digest[:32], digest[32:48])


def of_run(run_id: str, started_with: object) -> SpanRef:
    """What a run's calls lie beneath, if nothing else: the span that started it, or its own."""
    return parse(started_with) or derived(run_id)
