"""Act on a module once it is loaded, without being the one to load it."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[Any], None]

_actions: dict[str, list[Action]] = {}


def when_imported(name: str, action: Action) -> None:
    """An exception from the action fails the import."""
    if name in sys.modules:
        action(sys.modules[name])
        return
    if not _actions:
        sys.meta_path.insert(0, _Finder())
    _actions.setdefault(name, []).append(action)


def find_spec(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """What the other finders would give, with our actions added to its loading."""
    if name not in _actions:
        return None
    for finder in sys.meta_path:
        if getattr(finder, "is_agentwatch", False) or not hasattr(finder, "find_spec"):
            continue
        if spec := finder.find_spec(name, path, None):
            if spec.loader is not None:
                spec.loader = _Loader(spec, _actions[name])  # type: ignore[assignment]
            return spec
    return None


class _Finder:
    is_agentwatch = True

    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Other import hooks ask the remaining finders in the same way, and so ask us again.
        if name not in _actions or name in self._finding:
            return None
        self._finding.add(name)
        try:
            return find_spec(name, path)
        finally:
            self._finding.discard(name)


class _Loader:
    def __init__(self, spec: ModuleSpec, actions: list[Action]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._actions = actions

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        for action in self._actions:
            action(module)
