"""An agent's text, cut to length and made harmless, for use in a line that people read."""

import json
import re
from collections.abc import Iterable

from agentwatch.core.text import inert

LONGEST_VALUE = 2000  # characters shown; the stored record has the rest
LONGEST_NAME = 60  # of a tool, role, call or run
_LONGEST_PATH = 4096
_BARE_ARGUMENT = re.compile(r"[\w@%+=:,./~-]+")


def clipped(text: object, limit: int = LONGEST_VALUE) -> str:
    text = str(text)
    return inert(text) if len(text) <= limit else inert(text[:limit]) + "…"


def name(text: str | None) -> str:
    return clipped(text, LONGEST_NAME)


def value(item: object, limit: int = LONGEST_VALUE) -> str:
    return clipped(json.dumps(item, ensure_ascii=False), limit)


def arguments(args: object, limit: int = LONGEST_VALUE) -> str:
    """A call's arguments, as `name=value`."""
    if not isinstance(args, dict):
        return "" if args is None else value(args, limit)
    return clipped(" ".join(f"{key}={value(item, limit)}" for key, item in args.items()), limit)


def command(argv: Iterable[str]) -> str:
    """Quoted where needed, so that one argument never passes for two."""
    words = (a if _BARE_ARGUMENT.fullmatch(a) else json.dumps(a, ensure_ascii=False) for a in argv)
    return clipped(" ".join(words))


def path(text: str, cwd: str | None = None) -> str:
    """Relative to `cwd`, if it lies there."""
    if cwd and cwd != "/" and (text == cwd or text.startswith(cwd + "/")):
        text = "." + text[len(cwd) :]
    return clipped(text, _LONGEST_PATH)


def party(session: str | None, user: str | None) -> str:
    """Whose a call is, as in "for ada in session t1". Empty if it is nobody's."""
    words = user and f"for {name(user)}", session and f"in session {name(session)}"
    return " ".join(filter(None, words))
