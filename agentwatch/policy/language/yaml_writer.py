"""Values as YAML for people to read. Standard library only, as an agent may have no PyYAML."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

WIDTH = 100

_BARE = re.compile(r"[A-Za-z_./~](?:[A-Za-z0-9_./+-]|:(?=[a-z]))*")
_OTHER_TYPES = re.compile(r"(?i)null|true|false|yes|no|on|off|~|\.inf|\.nan|\.[0-9_].*|\.\.\..*")


def scalar(text: str) -> str:
    """One line that any YAML reader takes for exactly this text."""
    if _BARE.fullmatch(text) and not _OTHER_TYPES.fullmatch(text):
        return text
    if text.isprintable() and ('"' in text or "\\" in text):
        return "'" + text.replace("'", "''") + "'"
    return '"' + "".join(map(_escaped, text)) + '"'


def _escaped(char: str) -> str:
    return "\\" + char if char in '"\\' else visible(char)


def visible(char: str) -> str:
    """One character between double quotes, escaped unless it shows as itself."""
    return char if char.isprintable() else f"\\U{ord(char):08x}"


def flow(value: Any) -> str:
    """Any JSON value on one line."""
    if isinstance(value, str):
        return scalar(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{scalar(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(flow, value)) + "]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, int | float):
        return repr(value)
    raise TypeError(f"a policy cannot hold {value!r}; give text, a number, a list or a dict")


def lines(key: str, value: Any, depth: int = 0) -> Iterator[str]:
    """One key. Mappings and long lists are spread out, so that rules get lines of their own."""
    head = f"{'  ' * depth}{scalar(key)}:"
    if isinstance(value, Mapping) and value:
        yield head
        for name, item in value.items():
            yield from lines(name, item, depth + 1)
    elif isinstance(value, list | tuple) and len(f"{head} {flow(value)}") > WIDTH and value:
        yield head
        yield from (f"{'  ' * depth}  - {flow(item)}" for item in value)
    else:
        yield f"{head} {flow(value)}"
