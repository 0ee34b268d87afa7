"""Patterns as RE2 expressions, for what the kernel does not match. They take linear time."""

import functools
from collections.abc import Iterable
from typing import Any

from agentwatch.policy.matching import patterns

_MAX_MEMORY = 32 << 20


class WordSet:
    """Matches what any of some words does; see `patterns`."""

    def __init__(self, words: Iterable[str]) -> None:
        self._words = tuple(dict.fromkeys(words))

    def matches(self, subject: str) -> bool:
        return bool(self._words) and bool(self._whole.fullmatch(patterns.encode(subject)))

    def among(self, paths: Iterable[str]) -> set[str]:
        """Those that match. One pass over all of them is far quicker than one for each."""
        if not self._words:
            return set()
        listed = patterns.encode("\0\0".join(("", *paths, "")))
        found = self._listed.findall(listed)
        return {each[1:-1].decode("utf-8", "surrogateescape") for each in found}

    @functools.cached_property
    def _whole(self) -> Any:
        return _compiled("|".join(_spelt(word, "") for word in self._words))

    @functools.cached_property
    def _listed(self) -> Any:
        choices = "|".join(_spelt(word, "\0") for word in self._words)
        return _compiled(rf"\x00(?:{choices})\x00")


def _spelt(word: str, never: str) -> str:
    """No wildcard matches the characters in `never`."""
    pieces = []
    for char in word:
        if char in patterns.OPTIONS:
            pieces.append(f"(?:{_spelt(patterns.OPTIONS[char], never)})?")
        elif char in patterns.STOPS:
            stops = _spelt(patterns.STOPS[char] + never, "")
            pieces.append(f"[^{stops}]*" if stops else ".*")
        else:
            pieces.append(rf"\x{ord(char):02x}")
    return "".join(pieces)


@functools.lru_cache(256)
def _compiled(expression: str) -> Any:
    import re2

    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.dot_nl = options.never_capture = True
    options.log_errors = False
    options.max_mem = _MAX_MEMORY
    return re2.compile(expression.encode(), options)
