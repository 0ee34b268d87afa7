"""JSON that every reader understands the same way, so that what is judged is what is run."""

import json
import math
from typing import Any

Json = dict[str, Any]

MAX_DEPTH = 32  # as for any call


def loads(text: str | bytes) -> Any:
    """Raises ValueError, also for a repeated key and for a number that is not finite."""
    try:
        return _decode(text if isinstance(text, str) else text.decode())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def dumps(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def arguments(value: Any) -> Json:
    """A call's arguments, which must be an object of bounded depth. Raises ValueError."""
    if not isinstance(value, dict):
        raise ValueError("they are not a JSON object")
    if is_deeper(value, MAX_DEPTH):
        raise ValueError(f"they are nested deeper than {MAX_DEPTH} levels")
    return value


def is_deeper(value: Json, levels: int) -> bool:
    level: list[Any] = [value]
    for _ in range(levels):
        level = [
            child
            for item in level
            for child in (item.values() if isinstance(item, dict) else item)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return False
    return True


def objects(value: Any) -> list[Json]:
    """The objects in what ought to be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _object(pairs: list[tuple[str, Any]]) -> Json:
    result = dict(pairs)
    if len(result) != len(pairs):
        raise ValueError("an object repeats a key")
    return result


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError("a number is not finite")
    return number


_decode = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite
).decode
