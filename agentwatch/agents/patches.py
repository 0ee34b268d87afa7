"""The patch format of Codex, which opencode has too."""

import re

_NAMES = re.compile(r"^\s*\*\*\* (?:Add File|Update File|Delete File|Move to):(.*)$", re.MULTILINE)


def paths(patch: str) -> list[str]:
    """Those that it changes."""
    return list(dict.fromkeys(filter(None, map(str.strip, _NAMES.findall(patch)))))
