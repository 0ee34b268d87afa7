"""Masks secrets in arguments before they are stored."""

from collections.abc import Sequence
from typing import Any

from agentwatch.policy.matching import expressions

MASK = "[redacted]"
MAX_DEPTH = 64

DEFAULTS = (
    r"\bsk-[A-Za-z0-9_-]{20,}",  # OpenAI, Anthropic and others
    r"\b[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",  # Stripe
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}",  # AWS key ids
    r"\bAIza[A-Za-z0-9_-]{35}",  # Google
    r"\b(?:gh[opsur]_[A-Za-z0-9]{30,}|github_pat_\w{30,})",
    r"\b(?:glpat|pypi)-[A-Za-z0-9_-]{20,}",
    r"\b(?:hf|npm|gsk)_[A-Za-z0-9]{30,}",
    r"\bxox[abeprs]-[A-Za-z0-9-]{10,}",  # Slack
    r"\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",  # JSON web tokens
    r"(?i:\bbearer) +[\w.~+/-]{16,}=*",
    r"(?i:\bauthorization: *basic) +[A-Za-z0-9+/]{8,}=*",
    r"(?s:-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$))",
)
_URL_PASSWORD = r"://[^/\s:@]*:[^/\s@]+@"
_SHORTEST = 6  # of what the defaults match


class Redactor:
    def __init__(self, own: Sequence[str]) -> None:
        self._own = tuple(own)
        self._defaults = "|".join((*DEFAULTS, _URL_PASSWORD))

    def __call__(self, value: Any, depth: int = 0) -> Any:
        """A copy of text, or of lists and mappings of it, with each match masked."""
        if isinstance(value, str):
            return self._text(value)
        if not isinstance(value, list | tuple | dict):
            return value
        if depth >= MAX_DEPTH:
            return MASK
        if isinstance(value, dict):
            return {self(key): self(item, depth + 1) for key, item in value.items()}
        return [self(item, depth + 1) for item in value]

    def _text(self, text: str) -> str:
        if len(text) < _SHORTEST and not self._own:
            return text
        data = text.encode("utf-8", "surrogatepass")
        # Every pattern sees the whole text, so that masking one match cannot hide part of another.
        spans = []
        for pattern in (self._defaults, *self._own):
            for found in expressions.regex(pattern).finditer(data):
                start, end = found.span()
                if pattern is self._defaults and data.startswith(b"://", start):
                    start, end = data.index(b":", start + 1) + 1, end - 1  # keep the user name
                if start < end:
                    spans.append((start, end))
        if not spans:
            return text
        parts, done = [], 0
        for start, end in sorted(spans):
            if start >= done:
                parts += [data[done:start], MASK.encode()]
            done = max(done, end)
        try:
            return b"".join([*parts, data[done:]]).decode("utf-8", "surrogatepass")
        except UnicodeDecodeError:  # a pattern with `\C` cut a character in two
            return MASK
