"""Reads what an agent was given: its options, and its files of JSON with comments."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from agentwatch.agents.base import Json, Surroundings

_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?\*/", re.DOTALL)
_BASE_URL = re.compile(r"""(?i)base_?url["']?\s*[=:]\s*["']?(https?://[^\s"',}]+)""")
_ASSIGNED = re.compile(r"^\s*(?:export\s+)?([\w.-]+)\s*[=:]", re.MULTILINE)
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[\]}])")


def parse(text: str) -> Json | None:
    """None if it is no object."""
    for noise in (_COMMENT, _LAST_COMMA):
        text = noise.sub(lambda found: found[1] or "", text)
    try:
        value = json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def merged(layers: Iterable[Json | None]) -> Json:
    """Objects are merged and lists add up. Otherwise the later value wins."""
    whole: Json = {}
    for layer in layers:
        for key, value in (layer or {}).items():
            earlier = whole.get(key)
            if isinstance(value, dict) and isinstance(earlier, dict):
                value = merged((earlier, value))
            elif isinstance(value, list) and isinstance(earlier, list):
                value = earlier + value
            whole[key] = value
    return whole


def at(settings: Json | None, path: str) -> Any:
    """The value at a dotted path, or None."""
    value: Any = settings
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def texts(settings: Json | None, path: str) -> list[str]:
    value = at(settings, path)
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []


def dotenv_names(files: Iterable[str], around: Surroundings) -> list[str]:
    """The variables that an agent may take from these files, and would pass on to commands."""
    names = (name for file in files for name in _ASSIGNED.findall(around.read(file)))
    return [name for name in dict.fromkeys(names) if name not in around.env]


def base_urls(texts: Iterable[str]) -> list[str]:
    """Where settings of any format send an agent's requests. Comments are left out."""
    lines = (line for text in texts for line in text.splitlines())
    return [
        url
        for line in lines
        if not line.lstrip().startswith(("#", "//"))
        for url in _BASE_URL.findall(line)
    ]


def options(args: Sequence[str]) -> Sequence[str]:
    """The words before `--`."""
    return args[: args.index("--")] if "--" in args else args


def take(args: Sequence[str], *names: str) -> tuple[list[str], list[str]]:
    """The values of an option, and the arguments without it."""
    values, rest, words = [], [], iter(options(args))
    for word in words:
        name, equals, value = word.partition("=")
        if word[:2] in names and len(word) > 2 and name not in names:  # as in `-cKEY=VALUE`
            values.append(word[2:])
        elif name in names:
            values.append(value if equals else next(words, ""))
        else:
            rest.append(word)
    return values, [*rest, *args[len(options(args)) :]]
