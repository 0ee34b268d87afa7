"""Arguments and results as JSON, which is all that leaves the agent's process."""

import enum
import json
import math
import os
import sys
from collections.abc import Mapping
from typing import Any

_MAX_DEPTH = 100

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode


def plain(value: Any) -> Any:
    """The nearest JSON value. What has none is given as text, which no numeric check passes."""
    try:
        return _plain(value, 0, None)
    except ValueError:  # perhaps a tree whose nodes know their parents
        pass
    return _plain(value, 0, {})


def _plain(value: Any, depth: int, seen: dict[int, object] | None) -> Any:
    """`seen` holds the dataclasses that have been given, if some refer back to each other."""
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if depth > _MAX_DEPTH:
        raise ValueError(f"a value is nested more than {_MAX_DEPTH} deep, or contains itself")
    depth += 1
    if kind is dict or isinstance(value, Mapping):
        return {_key(key): _plain(item, depth, seen) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth, seen) for item in value]
    if isinstance(value, enum.Enum):
        return _plain(value.value, depth, seen)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else repr(float(value))
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, bytes | bytearray):
        return value.decode("utf-8", "surrogateescape")
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, set | frozenset):
        return sorted((_plain(item, depth, seen) for item in value), key=_canonical)
    if hasattr(kind, "model_dump"):
        return _plain(value.model_dump(), depth, seen)
    if hasattr(kind, "__dataclass_fields__"):
        return _fields(value, depth, seen)
    return str(value)


def _fields(value: Any, depth: int, seen: dict[int, object] | None) -> Any:
    if seen is not None:
        if id(value) in seen:
            return f"<{type(value).__name__} again>"
        seen[id(value)] = value
    fields = sys.modules["dataclasses"].fields(value)
    return {field.name: _plain(getattr(value, field.name), depth, seen) for field in fields}


def _key(key: object) -> str:
    return key if type(key) is str else str(plain(key))


def result_bytes(result: object) -> bytes:
    """What a result's hash is taken of: text as UTF-8, bytes as they are, the rest as JSON."""
    if isinstance(result, bytes | bytearray):
        return bytes(result)
    text = result if isinstance(result, str) else _canonical(plain(result))
    return text.encode("utf-8", "surrogatepass")
