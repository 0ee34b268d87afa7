"""Runs as `sitecustomize` in every Python process of a run, so it imports nothing until it must."""

import sys

_FRAMEWORKS = (
    *("autogen_agentchat", "autogen_core", "crewai", "google.adk", "langchain_core"),
    *("llama_index.core", "pydantic_ai", "smolagents"),
)
_OTHERS = ("agents", "autogen", "strands", "uvloop")  # which need not mean that there are tools


class _Trigger:
    """Loads the shim when the program first imports something that needs it."""

    is_agentwatch = True

    def find_spec(self, name: str, path: "list[str] | None", target: object = None) -> object:
        if name not in _FRAMEWORKS and name not in _OTHERS:
            return None
        if sys.version_info < (3, 10):  # noqa: UP036
            if name in _OTHERS:
                return None
            raise RuntimeError("agentwatch needs Python 3.10 or later to watch " + name)
        from agentwatch.shim import adapters
        from agentwatch.shim.patches import imports

        adapters.watch()
        return imports.find_spec(name, path)


def _watch_handlers() -> None:
    """Only a program with a signal handler can meet EINTR at a hold, or interrupt a call."""
    import _signal  # type: ignore[import-not-found]

    plain = _signal.signal

    def signal(number: int, handler: object) -> object:
        if callable(handler) and handler is not _signal.default_int_handler:
            from agentwatch.shim.patches import for_signal

            for_signal.install()
        elif "agentwatch.shim.handlers" not in sys.modules:
            return plain(number, handler)
        from agentwatch.shim import handlers

        return handlers.install(plain, number, handler)

    signal.__doc__ = plain.__doc__
    _signal.signal = signal


def _chain() -> None:
    """Run the sitecustomize that this one hides, as Debian has."""
    here = __file__.rpartition("/")[0]
    path = sys.path[:]
    this = sys.modules.pop("sitecustomize")
    sys.path[:] = [entry for entry in path if entry != here]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)
        if here in path:
            sys.path.insert(path.index(here), here)


# A child may have lost the variable that says so, and most caches lie where a run may not write.
sys.dont_write_bytecode = True
sys.meta_path.insert(0, _Trigger())  # type: ignore[arg-type]
if sys.version_info >= (3, 10):  # noqa: UP036
    _watch_handlers()
_chain()
