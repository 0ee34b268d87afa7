"""Keeps secrets out of replies."""

import base64
import functools
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from urllib.parse import quote, quote_plus

from agentwatch.daemon.network.egress.proxy.messages.placeholders import value_of
from agentwatch.daemon.state.secret_values import HeldSecret

_SHORTEST_ENCODED = 8  # a shorter piece of base64 would turn up by chance
_MOST_SHOWN = 7
_PIECE = 1 << 18
_ANY_HEADER = 32 + zlib.MAX_WBITS  # gzip's or zlib's
UNPACKED = (b"gzip", b"x-gzip", b"deflate")


class ReplyMask:
    """For one body. Its length stays, so that `Content-Length` and WebSocket frames hold."""

    def __init__(self, secrets: Sequence[HeldSecret]) -> None:
        self._forms = _all_forms(tuple(secrets))
        self._tail = b""  # it may be the start of a secret
        self._shown = 0  # of the tail, the bytes that have gone out

    def whole(self, text: bytes) -> bytes:
        """For a header. With the placeholder, a redirect within the origin still works."""
        for form, stand_in in self._forms:
            text = text.replace(form, stand_in)
        return text

    def feed(self, data: bytes) -> bytes:
        """A few bytes that might start a secret go out at once, or streams would stall on them."""
        data, shown = self._tail + data, self._shown
        for form, stand_in in self._forms:
            if form in data:
                fits = len(stand_in) == len(form)
                data = data.replace(form, stand_in if fits else b"*" * len(form))
        last = data[-1:]
        starts = [(_start_of(form, data), len(form)) for form, _ in self._forms if last in form]
        kept = max((size for size, _ in starts), default=0)
        held = max((n for n, whole in starts if n > min(_MOST_SHOWN, whole // 4)), default=0)
        end = max(len(data) - held, shown)
        self._tail = data[len(data) - kept :]
        self._shown = kept - (len(data) - end)
        return data[shown:end]

    def rest(self) -> bytes:
        return self._tail[self._shown :]


class Unpacker:
    """For an origin that compresses though it was asked not to."""

    def __init__(self) -> None:
        self._state = zlib.decompressobj(_ANY_HEADER)

    def feed(self, data: bytes) -> Iterator[bytes]:
        while True:
            if self._state.eof:
                if not data:
                    return
                self._state = zlib.decompressobj(_ANY_HEADER)
            piece = self._state.decompress(data, _PIECE)
            data = self._state.unused_data if self._state.eof else self._state.unconsumed_tail
            yield piece
            if not data and len(piece) < _PIECE:
                return


def _start_of(form: bytes, data: bytes) -> int:
    """How many of the last bytes are the start of `form`."""
    at = max(len(data) - len(form) + 1, 0)
    while (at := data.find(form[:1], at)) >= 0:
        if form.startswith(data[at:]):
            return len(data) - at
        at += 1
    return 0


@functools.lru_cache(maxsize=256)
def _all_forms(secrets: tuple[HeldSecret, ...]) -> list[tuple[bytes, bytes]]:
    """Each with what stands in for it, the longest first."""
    found: dict[bytes, bytes] = {}
    for secret in (each for each in secrets if each.value):
        value, escaped = value_of(secret), json.dumps(secret.value)[1:-1]
        found |= {form: b"*" * len(form) for form in _in_base64(value)}
        quoted = quote(value, safe="")
        lower = re.sub("%..", lambda escape: escape[0].lower(), quoted)
        texts = (
            quoted,
            lower,
            quote(value),
            quote_plus(value),
            escaped,
            escaped.replace("/", "\\/"),
        )
        found |= dict.fromkeys((value, *map(str.encode, texts)), secret.placeholder.encode())
    return sorted(found.items(), key=lambda each: -len(each[0]))


def _in_base64(value: bytes) -> Iterator[bytes]:
    """The characters that depend on the value alone, at each of its three alignments."""
    for shift in range(3):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            form = encode(bytes(shift) + value)[-(-shift * 4 // 3) : (shift + len(value)) * 4 // 3]
            if len(form) >= _SHORTEST_ENCODED:
                yield form
