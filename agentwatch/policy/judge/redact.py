"""Masks secrets in whatever is about to be stored."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from agentwatch.policy.judge.secrets import encodings, names, shapes
from agentwatch.policy.judge.secrets.shapes import Span
from agentwatch.policy.matching import expressions

MASK = "[redacted]"
MAX_DEPTH = 64

# Text in which this finds nothing needs no closer look.
_SUSPECT = "|".join((shapes.PATTERN, f"(?m:{names.PATTERN})", encodings.PATTERN))
_AT_ONCE = 64
_SPANS_NAMES = re.compile(r":/|slack\.com/|-----BEGIN")
_SHORTEST = 5  # of what the defaults match
# A pattern that holds one of these may match a text, and yet not as one line among others.
_NEEDS_ALL = re.compile(r"\\[Az]|\(\?[a-zA-Z]*-")


class Redactor:
    def __init__(self, own: Sequence[str]) -> None:
        self.own = tuple(own)

    def __call__(self, value: Any, depth: int = 0) -> Any:
        """A copy of text, or of lists and mappings of it, with each secret masked."""
        if isinstance(value, str):
            return self._text(value)
        if not isinstance(value, list | tuple | dict):
            return value
        if depth >= MAX_DEPTH:
            return MASK
        if isinstance(value, dict):
            return self._mapping(value, depth + 1)
        if len(value) > 1 and all(isinstance(item, str) for item in value):
            return self._words(value)
        return [self(item, depth + 1) for item in value]

    def path(self, path: str) -> str:
        """Name by name, so that a secret takes no more with it, and a folder is masked once."""
        if _SPANS_NAMES.search(path) or (self.own and self._text(path, defaults=False) != path):
            return self._text(path, in_path=True)
        return "/".join(map(_name, path.split("/")))

    def may_change(self, texts: Iterable[str]) -> bool:
        """False if none of them would be masked. For many texts, far quicker than masking each."""
        data = _encoded("\n".join(texts))
        return bool(expressions.regex(_SUSPECT).search(data)) or any(
            _NEEDS_ALL.search(own) or expressions.regex(f"(?m){own}").search(data)
            for own in self.own
        )

    def suspects(self, texts: Sequence[str]) -> set[str]:
        """Those that may be masked. Searching many at once is far quicker than masking each."""
        if not self.may_change(texts):
            return set()
        some = (texts[start : start + _AT_ONCE] for start in range(0, len(texts), _AT_ONCE))
        return set().union(*filter(self.may_change, some))

    def _mapping(self, given: dict[Any, Any], depth: int) -> dict[Any, Any]:
        masked: dict[Any, Any] = {}
        for key, item in given.items():
            # `{"name": "DB_PASSWORD", "value": …}`, as many APIs list variables and headers.
            name = given.get("name", given.get("key")) if key == "value" else key
            if isinstance(name, str) and names.is_secret(name):
                item = _hidden(name, item, depth)
            shown = self(key)
            if shown != key and (shown in masked or shown in given):
                shown = f"{shown} {len(masked)}"
            masked[shown] = self(item, depth)
        return masked

    def _words(self, given: Sequence[str]) -> list[str]:
        """Perhaps a command line, or a header's name and value."""
        words = list(given)
        if len(words) == 2 and names.is_header(words[0]) and names.is_value(*words):
            words[1] = MASK
        if self.may_change(words):
            words = list(map(self._text, words))
        if expressions.regex(names.PATTERN).search(_encoded(" ".join(given))):
            for place, start in names.in_words(given):
                words[place] = self._text(given[place][:start]) + MASK
        return words

    def _text(self, text: str, in_path: bool = False, defaults: bool = True) -> str:
        if len(text) < _SHORTEST and not self.own:
            return text
        data = _encoded(text)

        def find(data: bytes) -> Iterator[Span]:
            # Each sees the whole text, so that masking one match cannot hide part of another.
            if defaults and expressions.regex(_SUSPECT).search(data):
                yield from shapes.spans(data)
                yield from names.spans(data, in_path)
            for pattern in self.own:
                yield from (found.span() for found in expressions.regex(pattern).finditer(data))

        parts, done = [], 0
        for start, end in sorted(encodings.through(data, find)):
            if start >= end:
                continue
            if start >= done:
                parts += [data[done:start], MASK.encode()]
            done = max(done, end)
        if not parts:
            return text
        try:
            return b"".join([*parts, data[done:]]).decode("utf-8", "surrogatepass")
        except UnicodeDecodeError:  # a pattern with `\C` cut a character in two
            return MASK


@lru_cache(maxsize=8192)
def _name(name: str) -> str:
    return Redactor(())._text(name, in_path=True)


def is_masked(value: Any) -> bool:
    """Whether stored text, or anything in a list or mapping of it, is not as it was given."""
    if isinstance(value, str):
        return MASK in value
    if isinstance(value, dict):
        return any(map(is_masked, (*value, *value.values())))
    return isinstance(value, (list, tuple)) and any(map(is_masked, filter(None, value)))


def _hidden(name: str, value: Any, depth: int) -> Any:
    """The value of a secret name. Of a list or a mapping, only the structure stays."""
    if depth >= MAX_DEPTH:
        return MASK
    if isinstance(value, dict):
        return {key: _hidden(name, item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_hidden(name, item, depth + 1) for item in value]
    if isinstance(value, str):
        return MASK if names.is_value(name, value) else value
    return MASK if type(value) is int and abs(value) >= 1000 else value


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
