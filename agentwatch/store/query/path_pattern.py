"""The pattern of `events --path`: a policy's wildcards, anchored as suits a search."""

import os

from agentwatch.core.errors import AgentwatchError
from agentwatch.policy.matching import patterns
from agentwatch.policy.matching.index import Matcher
from agentwatch.records.event import Event


class PathPattern:
    """One that starts with `/`, `.` or `..` names a place. Any other matches at any depth."""

    def __init__(self, text: str) -> None:
        try:
            if not text:
                raise ValueError("the pattern is empty")
            bound = _bound(patterns.check(text))
        except (ValueError, OSError) as error:
            raise AgentwatchError(f"cannot search for the path {text[:200]!r}: {error}") from None
        self._matcher = Matcher(map(patterns.path_word, bound), rule="--path")
        self._matcher.matches("/")  # a pattern that is too intricate fails before any output
        # A matching path, as it is stored, holds one of these. SQLite passes over the others.
        self.needles = [_needle(pattern) for pattern in bound]

    def matches(self, event: Event) -> bool:
        exact = event.exact()
        return any(self._matcher.matches(path) for path in (exact.path, exact.new_path) if path)


def _bound(text: str) -> list[str]:
    head, rest = patterns.split(text.rstrip("/") or "/")
    if text.partition("/")[0] not in ("", ".", ".."):
        anywhere = "/**/" + os.path.normpath(text)
        return [anywhere if rest else anywhere + "/**"]
    # Most events have the resolved path, and some the path as it was typed.
    places = {os.path.abspath(head), os.path.realpath(head)}
    return [patterns.join(place, rest or "**") for place in sorted(places)]


def _needle(pattern: str) -> str:
    parts = (part.strip("/") for part in patterns.fragments(pattern))
    return max((part for part in parts if part.isascii()), key=len, default="")
