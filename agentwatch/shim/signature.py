"""A function's arguments by name, as a policy speaks of them, and back again."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Arguments:
    """`named` holds the defaults too, since the body uses them like any other value."""

    def __init__(self, bound: inspect.BoundArguments, receiver: str | None, rest: str | None):
        self._bound = bound
        self._rest = rest
        own = {key: value for key, value in bound.arguments.items() if key not in (receiver, rest)}
        self.named: dict[str, Any] = {**bound.arguments[rest], **own} if rest else own

    def applied_to(self, function: Callable[..., T], admitted: dict[str, Any]) -> Callable[[], T]:
        values = self._bound.arguments
        if admitted is not self.named:
            for name, value in admitted.items():
                if name in values and name != self._rest:
                    values[name] = value
                elif self._rest:
                    values[self._rest][name] = value
        return functools.partial(function, *self._bound.args, **self._bound.kwargs)


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            self._signature = inspect.signature(function)
        except ValueError:  # written in C, with no description
            self._signature = inspect.signature(lambda *args, **kwargs: None)
        parameters = self._signature.parameters
        first = next(iter(parameters), None)
        self._receiver = first if first in ("self", "cls") else None
        self._rest = next((p.name for p in parameters.values() if p.kind is p.VAR_KEYWORD), None)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return Arguments(bound, self._receiver, self._rest)
