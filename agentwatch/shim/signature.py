"""A function's arguments by name, as a policy speaks of them, and back again."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_ANYTHING = inspect.signature(lambda *args, **kwargs: None)
_UNNAMED = "*"  # the name under which the gate gets values whose parameters are unknown


def signature_of(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    options: dict[str, Any] = {"follow_wrapped": follow_wrapped}
    if sys.version_info >= (3, 14):  # where an annotation may name what does not exist yet
        import annotationlib

        options["annotation_format"] = annotationlib.Format.STRING
    try:
        return inspect.signature(function, **options)
    except ValueError:  # written in C, with no description
        return _ANYTHING


class Arguments:
    """`named` holds the defaults too, since the body uses them like any other value."""

    def __init__(
        self,
        parameters: "Parameters",
        given: tuple[tuple[Any, ...], dict[str, Any]],
        named: dict[str, Any],
    ) -> None:
        self._parameters = parameters
        self._args, self._kwargs = given
        self.named = named

    @property
    def has_unnamed(self) -> bool:
        return _UNNAMED in self.named

    def applied_to(self, function: Callable[..., T], admitted: dict[str, Any]) -> Callable[[], T]:
        """Each is passed as it was given, for a wrapper can tell a keyword from a position."""
        args, kwargs = list(self._args), dict(self._kwargs)
        if admitted is not self.named:
            for name, value in admitted.items():
                if name not in self.named or value is not self.named[name]:
                    self._parameters.put(name, value, args, kwargs)
        return functools.partial(function, *args, **kwargs)


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = getattr(function, "__qualname__", None) or type(function).__qualname__
        self._shown = signature_of(function)
        self._outermost = signature_of(function, follow_wrapped=False)
        self._all = parameters = self._shown.parameters
        first = next(iter(parameters), None)
        self._receiver = first if first in ("self", "cls") else None
        self._rest = next((p.name for p in parameters.values() if p.kind is p.VAR_KEYWORD), None)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        try:
            named = self._named(self._shown.bind(*args, **kwargs))
        except TypeError:
            named = None
        if named is None:
            try:
                self._outermost.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self._name}() {error}") from None
            named = self._named_despite_wrapper(args, kwargs)
        return Arguments(self, (args, kwargs), named)

    def put(self, name: str, value: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        """Replace one argument, wherever it was given."""
        parameter, order = self._all.get(name), list(self._all.values())
        if parameter is None or parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
            kwargs[name] = value
            return
        place = order.index(parameter)
        if parameter.kind is parameter.VAR_POSITIONAL:
            args[place:] = value
        elif parameter.kind is parameter.POSITIONAL_ONLY:
            args += [each.default for each in order[len(args) : place + 1]]
            args[place] = value
        elif place < len(args):
            args[place] = value
        else:
            kwargs[name] = value

    def _named(self, bound: inspect.BoundArguments) -> dict[str, Any]:
        bound.apply_defaults()
        values = bound.arguments
        own = {key: values[key] for key in values if key not in (self._receiver, self._rest)}
        return {**values[self._rest], **own} if self._rest else own

    def _named_despite_wrapper(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        """The wrapper keeps some arguments for itself, or adds some, as a database session."""
        known = {name: value for name, value in kwargs.items() if name in self._all}
        with contextlib.suppress(TypeError):
            return kwargs | self._named(self._shown.bind(*args, **known))
        if values := args[1:] if self._receiver else args:
            return kwargs | {_UNNAMED: values}  # what it adds may come before these, or after
        return self._named(self._shown.bind_partial()) | kwargs
