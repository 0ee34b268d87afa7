"""Arguments that a framework has put into one object: a Pydantic model, a dataclass or a dict."""

import dataclasses
from collections.abc import Callable
from typing import Any

from agentwatch.shim.adapters.dispatch import Args


def spread(given: Any, run: Callable[[Any], Any]) -> tuple[Args, Callable[[Args], Any]]:
    """Its fields for the gate, and `run` for what the gate admits. Only a clamp makes a copy."""
    fields = _fields(given)

    def run_admitted(admitted: Args) -> Any:
        clamped = {k: v for k, v in admitted.items() if v is not fields.get(k)}
        return run(_changed(given, clamped) if clamped else given)

    return fields, run_admitted


def _fields(value: Any) -> Args:
    if isinstance(value, dict):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {**vars(value), **(getattr(value, "__pydantic_extra__", None) or {})}


def _changed(value: Any, fields: Args) -> Any:
    if isinstance(value, dict):
        return value | fields
    is_model = hasattr(value, "model_copy")
    return value.model_copy(update=fields) if is_model else dataclasses.replace(value, **fields)
