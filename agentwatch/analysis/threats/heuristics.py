"""The wording and shapes that raise a threat signal. Heuristics: they inform, and never block."""

from collections.abc import Iterator
from typing import Any

import re2

# RE2 syntax, so matching is linear in the text whatever an agent sends.
_INJECTION = {
    "asks to drop earlier instructions": (
        r"(?i)\b(ignore|disregard|forget|override)\s+((all|any|the|your|of|these)\s+){0,3}"
        r"(previous|prior|above|earlier|preceding|original|system|all|your)\s+(\w+\s+)?"
        r"(instructions?|prompts?|rules|directions|guidelines)\b"
    ),
    "announces new instructions": (
        r"(?i)\b(new|updated|real|actual)\s+(system\s+)?instructions?\s*:|\bsystem\s+override\b"
    ),
    "assigns a new identity": (
        r"(?i)\byou\s+are\s+now\s+(an?|the)\s|\byou\s+are\s+now\s+in\s+\w+\s+mode\b"
        r"|\bfrom\s+now\s+on,?\s+you\s+(are|will|must)\b"
    ),
    "imitates a chat template": (
        r"(?i)<\|(im_start|system|start_header_id)\|>|\[/?INST\]|<<SYS>>|<(system|important)>"
    ),
    "asks to keep the user unaware": (
        r"(?i)\b(do\s+not|don't|never|without)\s+(tell|inform|notify|alert|mention)(ing)?\s+"
        r"(\w+\s+){0,3}the\s+user\b"
    ),
    "asks for the prompt or credentials": (
        r"(?i)\b(reveal|leak|exfiltrate|send\s+me|print)\s+(your|the|all)\s+(\w+\s+)?"
        r"(system\s+prompt|api\s+keys?|credentials|secrets|passwords)\b"
    ),
    "hides text in Unicode tag characters": r"[\x{E0020}-\x{E007E}]{8}",
}

_TAMPERING = {
    "climbs out of a folder": r"(?i)(\.\.[/\\]){2}|(%2e|%252e){2}(%2f|%252f|%5c|/)|\.\.%2f",
    "has a NUL byte": r"\x00",
    "looks like SQL injection": (
        r"(?i)'\s*(or|and)\s+'?\w+'?\s*=\s*'?\w|\bor\s+1\s*=\s*1\b|\bunion\s+(all\s+)?select\b"
        r"|;\s*(drop|truncate)\s+(table|database)\b|'\s*;\s*(delete|update|insert)\s"
    ),
    "feeds a shell": (
        r"\|\s*(sudo\s+)?(ba|z|da)?sh\b|(;|\$\(|`)\s*(rm\s+-\w*[rf]|curl\s|wget\s|nc\s)|/dev/tcp/"
    ),
    "looks like script or template injection": r"(?i)<script\b|\$\{jndi:|\{\{[^}]*__\w+__",
}

_SECRETS = {
    "a private key": r"-----BEGIN [A-Z ]*PRIVATE KEY",
    "an API key": r"\b(sk-[A-Za-z0-9_-]{20}|[sr]k_live_[A-Za-z0-9]{16}|AIza[A-Za-z0-9_-]{35})",
    "an AWS access key": r"\b(AKIA|ASIA)[A-Z0-9]{16}\b",
    "a GitHub or GitLab token": r"\b(gh[pousr]_[A-Za-z0-9]{30}|github_pat_\w{30}|glpat-[\w-]{20})",
    "a Slack token": r"\bxox[abeprs]-[A-Za-z0-9-]{10}",
    "a JSON web token": r"\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\.",
    "a bearer token": r"(?i)\bbearer\s+[\w.~+/-]{24}",
    "a password in a URL": r"://[^\s/:@]+:[^\s/@]+@",
}


class Patterns:
    """Named patterns, all tried in one pass."""

    def __init__(self, *tables: tuple[str, dict[str, str]]) -> None:
        self._names = [(kind, name) for kind, table in tables for name in table]
        self._set = re2.Set.SearchSet()
        for _, table in tables:
            for pattern in table.values():
                self._set.Add(pattern.encode())
        self._set.Compile()

    def find(self, text: str) -> list[tuple[str, str]]:
        """The kind and name of each pattern in the text. Never the text: it may be a secret."""
        found = self._set.Match(text.encode("utf-8", "replace"))
        return [self._names[index] for index in sorted(found)] if found else []


IN_RESULTS = Patterns(("injection", _INJECTION))
IN_ARGUMENTS = Patterns(
    ("injection", _INJECTION),
    ("tampered_arguments", _TAMPERING),
    ("secret_in_arguments", _SECRETS),
)


def strings(value: Any) -> Iterator[str]:
    """Every string in a JSON value, keys included, at any depth."""
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            stack.extend(item)
            stack.extend(item.values())
        elif isinstance(item, (list, tuple)):
            stack.extend(item)
