"""Mistakes in a policy."""

import difflib
from collections.abc import Iterable

from agentwatch.core.errors import AgentwatchError


class PolicyError(AgentwatchError):
    """Each line starts with the `file:line` of one mistake."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The nearest choice as a question, or else all of them."""
    known = sorted(choices)
    near = difflib.get_close_matches(word[:64].lower(), known, n=1)
    return f"did you mean `{near[0]}`?" if near else "choose from " + ", ".join(known)


def quote(text: object) -> str:
    shown = str(text)
    return f"`{shown}`" if len(shown) <= 80 else f"`{shown[:77]}...`"
