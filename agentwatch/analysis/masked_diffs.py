"""A file's patch as lines that people may pass around: secrets are masked, as far as they show."""

import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from agentwatch.policy.judge.redact import MASK

_SECRET_FILES = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".htpasswd"),
    *(".git-credentials", "credentials", "credentials.json", "secret.*", "secrets.*"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.pem", "*.key"),
)
_EXAMPLES = (".example", ".sample", ".template")
# In these a word without quotes is a name, and no value.
_CODE = re.compile(r"\.(py|pyi|[cm]?[jt]sx?|go|rs|java|kt|rb|php|c|h|cc|cpp|cs|swift|scala)$")
_SECRET_NAME = (
    r"(?:pass(?:word|wd|phrase)|_pass|secret|token|credentials?"
    r"|(?:api|access|private|secret|signing|encryption)[_-]?key)"
    r"""["']?\]?\s{0,8}(?::\s{0,8}\w{1,20}\s{0,8}=|:=|=>|[:=])\s{0,8}"""
)
_QUOTED = re.compile(rf"""({_SECRET_NAME}\w?)(["'`])(?:\\.|(?!\2).)+""", re.IGNORECASE)
_BARE = re.compile(rf"""({_SECRET_NAME})(?![\s"'`=$]).+""", re.IGNORECASE)
_SETTING = re.compile(r"\s*(?:export +)?[A-Za-z_][\w.-]{0,39}\s*[:=] *(?=[^=\s])")
_KEY_LINE = re.compile(r"\s*(?=.*[a-z])(?=.*[A-Z])[A-Za-z0-9+/]{60,76}={0,2}\s*")
_KEY_BEGINS, _KEY_ENDS = (
    re.compile(f"-----{w} [A-Z ]*PRIVATE KEY[A-Z ]*-----") for w in ("BEGIN", "END")
)
_UNSAID = (
    "diff --git ",
    "index ",
    "--- ",
    "+++ ",
    "similarity ",
    "rename ",
    "new file ",
    "deleted ",
)


def is_secret_by_name(path: str) -> bool:
    name = os.path.basename(path).lower()
    return not name.endswith(_EXAMPLES) and any(fnmatchcase(name, one) for one in _SECRET_FILES)


def masked(patch: bytes, path: str, redact: Callable[[str], str], is_secret: bool) -> list[str]:
    """Without the header. Of a file that `is_secret`, only the names of its settings are left."""
    head, at, rest = patch.decode("utf-8", "surrogateescape").partition("\n@@")
    notes = [line for line in head.split("\n") if line and not line.startswith(_UNSAID)]
    lines = ["binary contents differ" if line.startswith("Binary") else line for line in notes]
    body, in_key = [], False
    for line in (at + rest).strip("\n").split("\n") if at else ():
        sign, text = line[:1], line[1:].removesuffix("\r")
        if sign not in "+- ":
            body.append(line)
            continue
        if (in_key or _KEY_LINE.fullmatch(text)) and not _KEY_ENDS.search(text):
            text = MASK
        elif _KEY_BEGINS.search(text) or _KEY_ENDS.search(text):
            in_key, text = not _KEY_ENDS.search(text), MASK
        elif is_secret and text.strip():
            name = _SETTING.match(text)
            text = (name[0] if name else "") + MASK
        else:
            text = _without_assigned(redact(text), path)
        body.append(sign + text)
    # Once more as a whole, for a policy's pattern that spans lines.
    return lines + redact("\n".join(body)).split("\n") if body else lines


def _without_assigned(text: str, path: str) -> str:
    text = _QUOTED.sub(lambda found: found[1] + found[2] + MASK, text)
    return text if _CODE.search(path) else _BARE.sub(lambda found: found[1] + MASK, text)
