"""`NAME=value` files, as python-dotenv and Node's dotenv read them. It keeps each value's place."""

import re
from typing import NamedTuple

_ENTRY = re.compile(
    r"""(?:^|(?<=\r))\ufeff?[ \t]*(?:export[ \t]+)?(?P<name>[\w.-]+)[ \t]*=[ \t]*
    (?: '(?P<single>(?:\\'|[^'])*)' | "(?P<double>(?:\\.|[^"\\])*)" | `(?P<tick>[^`]*)`
      | (?P<bare>(?:(?<![ \t])\#|[^\r\n\#])*) )""",
    re.MULTILINE | re.VERBOSE | re.DOTALL,
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class Assignment(NamedTuple):
    name: str
    value: str
    start: int  # of the value as it is written, without its quotes
    end: int
    is_literal: bool  # it refers to no other variable, and its quotes are closed


def assignments(text: str) -> list[Assignment]:
    found = []
    for entry in _ENTRY.finditer(text):
        form = str(entry.lastgroup)
        written = entry[form].rstrip() if form == "bare" else entry[form]
        value = written
        if form == "double":
            value = re.sub(r"""\\([nrt"'\\])""", lambda m: _ESCAPES.get(m[1], m[1]), written)
        elif form == "single":
            value = re.sub(r"\\(['\\])", r"\1", written)
        is_open = form == "bare" and written.startswith(("'", '"'))
        refers = form != "single" and re.search(r"\$[{(]|^\$[A-Z_]+$", written)
        start = entry.start(form)
        found.append(
            Assignment(entry["name"], value, start, start + len(written), not (is_open or refers))
        )
    return found
