"""Text as it reads once its escapes are undone, with the way back to where each part stood."""

import bisect
import re
from collections.abc import Callable, Iterator

from agentwatch.policy.judge.secrets.shapes import Span

# JSON in a URL in JSON, say.
_LAYERS = 3
_ESCAPE = re.compile(
    rb"(%[0-9A-Fa-f]{2}|\\(?:u00[0-9A-Fa-f]{2}|x[0-9A-Fa-f]{2}|[nrtbfv0\"'/\\])"
    rb"|\x1b\[[0-9;]{0,20}m|&amp;|&quot;)"
)
PATTERN = r"%[0-9A-Fa-f]{2}|\\|\x1b|&(?:amp|quot);"
_NAMED = {b"&amp;": b"&", b"&quot;": b'"', rb"\n": b"\n", rb"\r": b"\r", rb"\t": b"\t"}


def through(
    data: bytes, find: Callable[[bytes], Iterator[Span]], layers: int = _LAYERS
) -> Iterator[Span]:
    """What `find` finds in the text, and in each decoding of it."""
    yield from find(data)
    if not layers or len(parts := _ESCAPE.split(data)) == 1:
        return
    escapes = parts[1::2]
    meanings = {escape: _meaning(escape) for escape in set(escapes)}
    parts[1::2] = map(meanings.__getitem__, escapes)
    found = list(through(b"".join(parts), find, layers - 1))
    if not found:
        return
    places, shifts, at = [], [0], 0
    for plain, escape in zip(parts[::2], escapes, strict=False):
        places.append(at := at + len(plain))
        shifts.append(shifts[-1] + len(escape) - 1)
        at += 1
    for start, end in found:
        yield (
            start + shifts[bisect.bisect_left(places, start)],
            end + shifts[bisect.bisect_left(places, end)],
        )


def _meaning(escape: bytes) -> bytes:
    """Always one byte."""
    if escape in _NAMED:
        return _NAMED[escape]
    if escape.startswith((b"%", rb"\u", rb"\x")):
        return bytes([int(escape[-2:], 16)])
    return escape[1:] if escape[1:] in b"\"'/\\" else b" "
