"""Reach into a framework's internals, and say so loudly when they are not as expected."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

from agentwatch.core.errors import AgentwatchError


class UnknownInternals(AgentwatchError):
    """Not an ImportError, which a program may take for a missing optional package."""


class Framework:
    def __init__(self, name: str, package: str, tested: str) -> None:
        self._name = name
        self._package = package
        self._tested = tested

    def find(self, module: str, path: str = "") -> Any:
        try:
            found = importlib.import_module(module)
            return functools.reduce(getattr, filter(None, path.split(".")), found)
        except (ImportError, AttributeError):
            raise self.unknown(f"it has no {module}.{path}".rstrip(".")) from None

    def wrap(
        self,
        module: str,
        path: str,
        wrapper: Callable[[Any], Callable[..., Any]],
        *,
        takes: tuple[str, ...] = (),
        uses: tuple[str, ...] = (),
    ) -> None:
        """Replace a function with `wrapper(function)`, if it takes and uses the given names."""
        function = self.find(module, path)
        self.expect(function, takes=takes, uses=uses)
        wrapped = functools.wraps(function)(wrapper(function))
        owner, _, name = path.rpartition(".")
        if owner:
            bound = inspect.ismethod(function)
            setattr(self.find(module, owner), name, staticmethod(wrapped) if bound else wrapped)
            return
        for loaded, other in list(sys.modules.items()):  # those that imported it by name
            if loaded.partition(".")[0] == self._package and vars(other).get(name) is function:
                setattr(other, name, wrapped)

    def expect(
        self, function: Any, *, takes: tuple[str, ...] = (), uses: tuple[str, ...] = ()
    ) -> None:
        where = f"{function.__module__}.{function.__qualname__}"
        for name in takes:
            if name not in inspect.signature(function).parameters:
                raise self.unknown(f"{where} takes no `{name}`")
        for name in uses:
            if name not in inspect.unwrap(function).__code__.co_names:
                raise self.unknown(f"{where} does not use `{name}`")

    def unknown(self, problem: str) -> UnknownInternals:
        version = getattr(sys.modules.get(self._package), "__version__", "of unknown version")
        return UnknownInternals(
            f"agentwatch cannot watch the tools of {self._name} {version}: {problem}. "
            f"Install a release that it knows ({self._tested}), or upgrade agentwatch."
        )


class ObjectOverlay:
    """An object with some attributes replaced, for one use, while other threads share the object.

    Given to a framework's method as `self`, it puts the gate between the method and the tool's
    body. The gate so sees the arguments that the body gets: validated, converted and defaulted.
    """

    def __init__(self, target: object, /, **replaced: object) -> None:
        vars(self).update(replaced, _overlay_target=target)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._overlay_target, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._overlay_target, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._overlay_target)
