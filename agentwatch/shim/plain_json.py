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


def plain(value: Any, depth: int = 0) -> Any:
    """The nearest JSON value. What has none is given as text, which no numeric check passes."""
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if depth > _MAX_DEPTH:
        raise ValueError(f"a value is nested more than {_MAX_DEPTH} deep, or contains itself")
    depth += 1
    if kind is dict or isinstance(value, Mapping):
        return {_key(key): plain(item, depth) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth) for item in value]
    if isinstance(value, enum.Enum):
        return plain(value.value, depth)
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
        return sorted((plain(item, depth) for item in value), key=_canonical)
    if hasattr(kind, "model_dump"):
        return plain(value.model_dump(), depth)
    if hasattr(kind, "__dataclass_fields__"):
        fields = sys.modules["dataclasses"].fields(value)
        return {field.name: plain(getattr(value, field.name), depth) for field in fields}
    return str(value)


def _key(key: object) -> str:
    return key if type(key) is str else str(plain(key))


def result_bytes(result: object) -> bytes:
    """What a result's hash is taken of: text as UTF-8, bytes as they are, the rest as JSON."""
    if isinstance(result, bytes | bytearray):
        return bytes(result)
    text = result if isinstance(result, str) else _canonical(plain(result))
    return text.encode("utf-8", "surrogatepass")
