"""Secrets that give themselves away, wherever they stand."""

import re
from collections.abc import Iterator

from agentwatch.policy.matching import expressions

Span = tuple[int, int]

# These must start a word, as `task-…` and `highs_…` are none.
_AT_A_WORD = (
    r"sk-[A-Za-z0-9_-]{20,}",  # OpenAI, Anthropic and others
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",  # Stripe
    r"whsec_[A-Za-z0-9]{24,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",  # AWS key ids
    r"AIza[A-Za-z0-9_-]{35}",  # Google
    r"ya29\.[A-Za-z0-9_-]{20,}",
    r"gh[osur]_[A-Za-z0-9]{30,}",
    r"pypi-[A-Za-z0-9_-]{20,}",
    r"(?:hf|npm|gsk)_[A-Za-z0-9]{30,}",
    r"(?i:bearer)[ +]+[\w.~+/-]{16,}=*",
)
_ANYWHERE = (
    r"ghp_[A-Za-z0-9]{30,}|github_pat_\w{30,}",
    r"sk-ant-[a-z]{3,5}\d\d-[A-Za-z0-9_-]{16,}",
    r"glpat-[A-Za-z0-9_-]{20,}",
    r"xox[abeprs]-[A-Za-z0-9-]{10,}",  # Slack
    r"hooks\.slack\.com/services/[A-Za-z0-9/]{20,}",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",  # JSON web tokens
    r"(?s:-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?"
    r"(?:-----END [A-Z ]*PRIVATE KEY[A-Z ]*-----|$))",
    r"://?[^/\s:@]*:[^/\s]+@",  # the password in a URL, which as a path has one slash
)
PATTERN = "|".join((rf"(?:\b|_)(?:{'|'.join(_AT_A_WORD)})", *_ANYWHERE))

# Such as `sk-learn-tutorial-notebook-2`, which is a folder.
_WORDS = re.compile(rb"(?:sk|pypi)(?:[-_](?:[A-Z]?[a-z]{1,13}\d?|\d{1,8})){3,}")
# Such as `user:$PASSWORD@` or `user:{password}@`.
_NO_PASSWORD = re.compile(rb"\$[A-Z_]+|\$?\{[\w.]+\}|\[redacted\]")


def spans(data: bytes) -> Iterator[Span]:
    for found in expressions.regex(PATTERN).finditer(data):
        start, end = found.span()
        if data.startswith(b":/", start):
            start, end = data.index(b":", start + 1) + 1, end - 1  # keep the user name
            if _NO_PASSWORD.fullmatch(data, start, end):
                continue
        elif data.startswith(b"_", start):
            start += 1
        if not _WORDS.fullmatch(data, start, end):
            yield start, end
