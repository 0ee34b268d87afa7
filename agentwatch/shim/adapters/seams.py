"""Reach into a framework's internals, and say so loudly when they are not as expected."""

import contextlib
import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

from agentwatch.core.errors import AgentwatchError
from agentwatch.shim import calls

Wrapper = Callable[[Any], Callable[..., Any]]

_INHERITED = object()


class UnknownInternals(AgentwatchError):
    """Not an ImportError, which a program may take for a missing optional package."""


class Framework:
    def __init__(self, name: str, package: str, tested: str) -> None:
        self._name = name
        self._package = package
        self._tested = tested
        self._replaced: list[tuple[Any, str, Any]] = []  # where, under which name, and what
        self._is_unwatched = False

    def enter(self, patch: Callable[[Any], None], module: Any) -> None:
        """Apply `patch` in whole, or not at all. Without it, the policy decides on the import."""
        if self._is_unwatched:
            return
        earlier = len(self._replaced)
        try:
            patch(module)
        except Exception as error:
            self._withdraw(keep=earlier)
            problem = error if isinstance(error, UnknownInternals) else self.unknown(repr(error))
            self._go_unwatched(module, str(problem))

    def _withdraw(self, keep: int) -> None:
        while len(self._replaced) > keep:
            owner, name, value = self._replaced.pop()
            if value is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, value)

    def _go_unwatched(self, module: Any, problem: str) -> None:
        advice = f"Install a release that it knows ({self._tested}), or upgrade agentwatch."
        obstacle = calls.why_not_unwatched(problem)
        effect = obstacle or "They will run with no calls, under the orchestrator's grants"
        text = f"agentwatch {problem}. {effect}. {advice}"
        with contextlib.suppress(OSError):  # also where the program catches the error
            os.write(2, f"{text}\n".encode(errors="replace"))
        if obstacle is None:
            self._is_unwatched = True
            return
        # Or a second import could take what is loaded, and never come by here.
        for name in self._loaded(module.__name__):
            if name != module.__name__:
                del sys.modules[name]
        raise UnknownInternals(text) from None

    def _loaded(self, package: str | None = None) -> list[str]:
        start = f"{package or self._package}."
        return [name for name in list(sys.modules) if f"{name}.".startswith(start)]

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
        wrapper: Wrapper,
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
            cls = self.find(module, owner)
            is_static = isinstance(inspect.getattr_static(cls, name), staticmethod | classmethod)
            self._replace(cls, name, staticmethod(wrapped) if is_static else wrapped)
            return
        for loaded in self._loaded():  # those that imported it by name
            if vars(sys.modules[loaded]).get(name) is function:
                self._replace(sys.modules[loaded], name, wrapped)

    def wrap_overrides(
        self, base: type, name: str, wrapper: Wrapper, *, but: tuple[type, ...] = ()
    ) -> None:
        """Wrap a method in each subclass, now or later, that has it from no other subclass."""

        def wrap_in(cls: type, replace: Callable[[Any, str, Any], None]) -> None:
            owner = next((each for each in cls.__mro__ if name in vars(each)), object)
            is_own = owner is cls or (not issubclass(owner, base) and not issubclass(base, owner))
            if is_own and cls not in but and inspect.isfunction(method := vars(owner)[name]):
                replace(cls, name, functools.wraps(method)(wrapper(method)))

        found: list[type] = base.__subclasses__()
        seen = set()
        while found:
            if (cls := found.pop()) not in seen:
                seen.add(cls)
                wrap_in(cls, self._replace)
                found += cls.__subclasses__()
        own_hook = vars(base).get("__init_subclass__")

        def init_and_wrap(cls: type, /, **kwargs: Any) -> None:
            wrap_in(cls, setattr)
            above: Any = super(base, cls)
            (own_hook.__get__(None, cls) if own_hook else above.__init_subclass__)(**kwargs)

        self._replace(base, "__init_subclass__", classmethod(init_and_wrap))

    def _replace(self, owner: Any, name: str, value: object) -> None:
        self._replaced.append((owner, name, vars(owner).get(name, _INHERITED)))
        setattr(owner, name, value)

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
        return UnknownInternals(f"cannot watch the tools of {self._name} {version}: {problem}")


def holds(package: Any, name: str) -> bool:
    """Whether it has this module. Programs have packages of their own under common names."""
    places = [f"{folder}/{name}" for folder in getattr(package, "__path__", ())]
    return any(os.path.exists(f"{place}.py") or os.path.isdir(place) for place in places)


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
