"""The one reader of YAML and JSON: a file's bytes, as plain data that remembers its lines.

Scalars stay text until a model says what they are. YAML would otherwise turn the program `true`
into a boolean, the argument `010` into 8 and the home folder `~` into null.
"""

import json
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import yaml

from agentwatch.policy.mistakes import PolicyError, quote

MAX_BYTES = 2 << 20
MAX_VALUES = 100_000  # with aliases expanded
MAX_DEPTH = 32

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
# Any escape. The groups are those of a surrogate pair, by which JSON writes an emoji.
_ESCAPE = re.compile(r"\\(?:u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})|.)")
_HINTS = (
    (re.compile(r"^ *\t"), "indent with spaces, not tabs"),
    (re.compile(r"[\[,:-]\s*\*"), "put quotes around a value that starts with `*`"),
    (re.compile(r"\[[0-9a-fA-F:]+\]:|\}/"), "put quotes around a value with brackets or braces"),
    (re.compile(r'"[^"]*\\'), "use single quotes around a value with backslashes"),
    (re.compile(r"^\s*```"), "remove the Markdown fence"),
)


class YamlText(str):
    where: str
    plain: bool  # written without quotes


class YamlTable(dict[str, Any]):
    where: str


class YamlItems(list[Any]):
    where: str


def typed(value: Any) -> Any:
    """Plain data, with unquoted numbers and booleans read as JSON would."""
    if isinstance(value, dict):
        return {str(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if not isinstance(value, YamlText):
        return value
    if value.plain:
        if value.lower() in ("true", "false"):
            return value.lower() == "true"
        if re.fullmatch(r"-?(0|[1-9][0-9]{0,30})", value):
            return int(value)
        if re.fullmatch(r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][-+]?[0-9]{1,2})?", value):
            return float(value)
    return str(value)


def read(path: str, name: str) -> str:
    """The text of the file at `path`, which messages call `name`."""
    try:
        with open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise PolicyError(f"{name}: a policy must be a regular file")
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"{name}: cannot read the policy: {error.strerror}") from None
    return decode(data, name)


def decode(data: bytes, name: str) -> str:
    if len(data) > MAX_BYTES:
        raise PolicyError(f"{name}: the file is over the limit of {MAX_BYTES >> 20} MiB")
    try:
        return data.decode(json.detect_encoding(data)).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PolicyError(
            f"{name}:{line}: byte 0x{error.object[error.start]:02x} is not"
            f" {error.encoding.upper()}; save the file as UTF-8"
        ) from None


def events(text: str) -> Iterator[Any]:
    """The parser's own. Their marks have the right line and column, whatever the line ends."""
    text = _with_plain_ends(text)
    masked = _ESCAPE.sub(lambda found: "u" * len(found[0]) if found[1] else found[0], text)
    return iter(yaml.parse(text, _LOADER)) if masked == text else _with_pairs(text, masked)


def _with_pairs(text: str, masked: str) -> Iterator[Any]:
    """The parser refuses surrogate pairs. The text without them shows where they are escapes."""
    placed: list[Any] = []
    depth = 0
    for event in yaml.parse(masked, _LOADER):
        placed.append(event)
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH or len(placed) > 4 * MAX_VALUES:
            break  # the builder refuses what has been read by now
    starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    parts, done = [], 0
    for event in placed:
        if getattr(event, "style", None) == '"':
            start, end = (starts[at.line] + at.column for at in (event.start_mark, event.end_mark))
            parts += [text[done:start], _ESCAPE.sub(_joined, text[start:end])]
            done = end
    joined = yaml.parse("".join(parts) + text[done:], _LOADER)
    for place, event in zip(placed, joined, strict=False):
        event.start_mark, event.end_mark = place.start_mark, place.end_mark
        yield event


def _joined(escape: re.Match[str]) -> str:
    if not escape[1]:
        return escape[0]
    return f"\\U{ord(bytes.fromhex(escape[1] + escape[2]).decode('utf-16-be')):08x}"


def _with_plain_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def parse(text: str, name: str) -> Any:
    """One YAML or JSON document as `YamlTable`, `YamlItems`, `YamlText` and None."""
    text = _with_plain_ends(text)
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise PolicyError(f"{name}:{line}: remove the control character U+{ord(control[0]):04X}")
    builder = _Builder(name)
    try:
        for event in events(text):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        lines = text.split("\n")
        marks = [m.line for m in (error.problem_mark, error.context_mark) if m is not None]
        at = next((line for line in marks if "".join(lines[line : line + 1]).strip()), 0)
        problem = ", ".join(filter(None, (error.context, error.problem)))
        advice = "; ".join(filter(None, (problem, _hint(problem, lines[: at + 1]))))
        raise PolicyError(f"{name}:{at + 1}: not valid YAML: {advice}") from None
    return builder.root


def _hint(problem: str, lines: list[str]) -> str | None:
    """From the lines up to that of the mistake."""
    if "Unicode" in problem and re.search(r"\\u[dD][89a-fA-F]", lines[-1]):
        return "half of a surrogate pair is no character"
    if any(re.search(r"^\s*(//|/\*) |[,{\[] +// ", line) for line in lines[-4:]):
        return "a comment starts with `#`"
    is_json = lines[0].startswith("{")  # which may be indented by tabs
    last = lines[-1].lstrip() if is_json else lines[-1]
    if hint := next((hint for shape, hint in _HINTS if shape.search(last)), None):
        return hint
    spaced = [number for number, line in enumerate(lines, 1) if "\xa0" in line]
    return f"line {spaced[-1]} has a no-break space; type a plain one" if spaced else None


@dataclass
class _Open:
    value: YamlTable | YamlItems
    anchor: str | None
    count: int  # values seen before it
    key: YamlText | None = None


class _Builder:
    """Works from the parser's events, so that limits hold before anything is expanded."""

    def __init__(self, name: str) -> None:
        self.root: Any = None
        self._name = name
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def take(self, event: Any) -> None:
        where = f"{self._name}:{event.start_mark.line + 1}"
        if getattr(event, "tag", None):
            raise PolicyError(f"{where}: YAML tags are not supported; quote a value with `!`")
        if isinstance(event, yaml.ScalarEvent):
            text = YamlText(event.value)
            text.where, text.plain = where, not event.style
            value = None if text.plain and text in ("", "null", "Null", "NULL") else text
            if event.anchor:
                self._anchors[event.anchor] = value, 1
            self._add(value, 1, where)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise PolicyError(
                    f"{where}: {quote(f'*{event.anchor}')} names no finished anchor;"
                    " put quotes around a value that starts with `*`"
                )
            self._add(*self._anchors[str(event.anchor)], where)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._begin(event, where)
        elif isinstance(event, yaml.CollectionEndEvent):
            self._end(self._open.pop())

    def _begin(self, event: Any, where: str) -> None:
        if len(self._open) >= MAX_DEPTH:
            raise PolicyError(f"{where}: nested deeper than the limit of {MAX_DEPTH}")
        value = YamlTable() if isinstance(event, yaml.MappingStartEvent) else YamlItems()
        key = self._open[-1].key if self._open else None
        value.where = where if key is None else key.where
        self._open.append(_Open(value, event.anchor, self._count))

    def _end(self, done: _Open) -> None:
        value = done.value
        if isinstance(value, YamlTable) and "<<" in value:
            merged = value.pop("<<")
            for base in merged if isinstance(merged, list) else [merged]:
                if not isinstance(base, YamlTable):
                    raise PolicyError(f"{value.where}: `<<` takes a mapping or a list of them")
                value.update({key: item for key, item in base.items() if key not in value})
        if done.anchor:
            self._anchors[done.anchor] = value, self._count - done.count + 1
        self._add(value, 1, value.where)

    def _add(self, value: Any, count: int, where: str) -> None:
        self._count += count
        if self._count > MAX_VALUES:
            raise PolicyError(
                f"{where}: over the limit of {MAX_VALUES:,} values, with aliases expanded"
            )
        if not self._open:
            if self.root is not None and value is not None:
                raise PolicyError(f"{where}: a second YAML document; a file holds one")
            self.root = self.root if value is None else value
            return
        parent = self._open[-1]
        if isinstance(parent.value, YamlItems):
            parent.value.append(value)
        elif parent.key is not None:
            parent.value[parent.key], parent.key = value, None
        elif not isinstance(value, YamlText):
            raise PolicyError(f"{where}: a key must be a word")
        elif value in parent.value:
            first = next(getattr(key, "where", "") for key in parent.value if key == value)
            raise PolicyError(f"{where}: duplicate key {quote(value)}, first at {first}; join them")
        else:
            parent.key = value
