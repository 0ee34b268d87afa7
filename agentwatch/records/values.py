"""Any value as clean JSON and UTF-8, with the exact original kept beside it when they differ."""

import json
import math
import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Mapping
from typing import Any, Literal

Fields = dict[str, Any]

# In the order of `enum op` and `enum outcome` in ebpf/abi.h. Only the proxy sees `http`.
Op = Literal[
    "exec",
    "read",
    "write",
    "delete",
    "rename",
    "link",
    "mkdir",
    "attr",
    "connect",
    "listen",
    "resolve",
    "exit",
    "tamper",
    "syscall",
    "http",
]
Outcome = Literal["ok", "failed", "denied", "killed"]

to_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode

# Deeper values are cut in the shown form, so that every JSON parser accepts it.
_MAX_DEPTH = 64
_MAX_INT_BITS = 2000  # longer numbers are shown in hex, as Python limits decimal digits
_INT64 = range(-(1 << 63), 1 << 63)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def is_clean(text: str) -> bool:
    """Whether SQLite and UTF-8 can hold the text as it is."""
    return "\0" not in text if text.isascii() else not _UNSTORABLE.search(text)


def clean(text: str) -> str:
    return text if is_clean(text) else _UNSTORABLE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code & 0xFF:02x}" if code == 0 or 0xDC80 <= code <= 0xDCFF else f"\\u{code:04x}"


def shown(value: Any, depth: int = 0) -> Any:
    """The value with clean strings, finite numbers and JSON's types only."""
    if isinstance(value, str):
        return clean(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return value if value.bit_length() < _MAX_INT_BITS else hex(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    if depth >= _MAX_DEPTH:
        return "..."
    if isinstance(value, dict):
        return {clean(str(key)): shown(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [shown(item, depth + 1) for item in value]
    if isinstance(value, bytes):
        return clean(value.decode("utf-8", "surrogateescape"))
    return clean(repr(value))


def with_exact(fields: Mapping[str, Any]) -> Fields:
    """The fields as shown, and `NAME_b64` for each one that showing changed."""
    result: Fields = {}
    for name, value in fields.items():
        kind = type(value)
        if (
            value is None
            or kind is bool
            or (kind is str and value.isascii() and "\0" not in value)
            or (kind is int and value in _INT64)
            or (kind is list and not value)
        ):
            result[name] = value  # most fields, and every tool call pays for each
            continue
        result[name] = visible = shown(value)
        if visible is not value and not _same(visible, value):
            result[name + "_b64"] = _encode(value)
    return result


def _same(visible: Any, value: Any) -> bool:
    if visible == value:
        return True
    if isinstance(visible, list) and isinstance(value, list | tuple):
        return all(map(_same, visible, value))
    if isinstance(visible, dict):
        return list(visible) == list(value) and all(map(_same, visible.values(), value.values()))
    return False


def _encode(value: Any) -> str | list[str] | None:
    if isinstance(value, str):
        return b64(value)
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return [b64(item) for item in value]
    try:
        return b64(json.dumps(value, default=shown))
    except (ValueError, TypeError, RecursionError):
        return None  # not something that JSON can have delivered


def b64(text: str) -> str:
    try:
        raw = text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:  # a lone surrogate out of JSON, which stands for no byte
        raw = text.encode("utf-8", "surrogatepass")
    return b2a_base64(raw, newline=False).decode("ascii")


def exact(record: Mapping[str, Any], name: str) -> Any:
    """A field of a stored record as it was given, such as a path that is not UTF-8."""
    value, encoded = record.get(name), record.get(name + "_b64")
    if encoded is None:
        return value
    if isinstance(encoded, list):
        return [_text(item) for item in encoded]
    return _text(encoded) if isinstance(value, str) else json.loads(_text(encoded))


def _text(encoded: str) -> str:
    return a2b_base64(encoded).decode("utf-8", "surrogateescape")


def fits_integer(value: Any) -> bool:
    return isinstance(value, int) and int(value) in _INT64
