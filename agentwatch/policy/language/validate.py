"""Parsed data to a model, with each mistake placed on its line and put in plain words."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from agentwatch.policy.language.fields import fold
from agentwatch.policy.language.models import PolicyFile
from agentwatch.policy.mistakes import PolicyError, quote, suggest

MAX_REPORTED = 20

_EXPECTED = {
    "model_type": "a mapping of keys to values",
    "dict_type": "a mapping of keys to values",
    "list_type": "a list",
    "string_type": "text",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "int_type": "a number",
    "float_type": "a number",
    "int_parsing": "a whole number",
}


def validate(data: Any, name: str, warnings: list[str] | None = None) -> PolicyFile:
    if data is None:
        raise PolicyError(f"{name}:1: the policy is empty; start with `extends: [builtin:python]`")
    try:
        return PolicyFile.model_validate(data, context=warnings)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    lines = list(dict.fromkeys(_line(error, data, name) for error in errors[: MAX_REPORTED + 1]))
    if len(lines) > MAX_REPORTED:
        lines[-1] = f"{name}: and {len(errors) - MAX_REPORTED} more"
    raise PolicyError("\n".join(lines))


def _line(error: Mapping[str, Any], data: Any, name: str) -> str:
    where, keys, written = _locate(data, error["loc"])
    cause = error.get("ctx", {}).get("error")
    where = getattr(cause, "where", "") or where or f"{name}:1"
    return ": ".join(filter(None, (where, ".".join(keys), _message(error, written))))


def _locate(data: Any, steps: Sequence[int | str]) -> tuple[str, list[str], Any]:
    """Follow a position in the model through the file, which may have spelt it more briefly."""
    where, keys = getattr(data, "where", ""), []
    for step in steps:
        if isinstance(data, list) and isinstance(step, int) and step < len(data):
            data = data[step]
        elif isinstance(data, dict) and isinstance(step, str):
            found = [key for key in data if key == step] or [k for k in data if fold(k) == step]
            if not found:
                break
            where, data = found[0].where, data[found[0]]
            keys.append(found[0][:64])
        where = getattr(data, "where", where)
    return where, keys, data


def _message(error: Mapping[str, Any], written: Any) -> str:
    kind, value = error["type"], written if isinstance(written, str) else error["input"]
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind == "missing":
        return f"`{error['loc'][-1]}` is missing"
    if kind == "literal_error":
        choices = re.findall(r"'(\w+)'", error["ctx"]["expected"])
        return f"{quote(value)} is not a choice here; {suggest(str(value), choices)}"
    if kind in _EXPECTED:
        found = "a list" if isinstance(value, list) else quote(value)
        found = "a mapping" if isinstance(value, dict) else "nothing" if value is None else found
        return f"expected {_EXPECTED[kind]}, found {found}"
    return str(error["msg"][0].lower() + error["msg"][1:])
