"""Absolute paths as text. Nothing here looks at the file system."""

import os
from collections.abc import Iterable, Iterator


def absolute(path: str, cwd: str) -> str:
    """Normalised, and with one leading slash: `normpath` alone would keep two."""
    return "/" + os.path.normpath(path if path[:1] == "/" else f"{cwd}/{path}").lstrip("/")


def beneath(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies in it. Both are normalised."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def ancestors(path: str) -> Iterator[str]:
    """The folders above an absolute path, from its parent up to the root."""
    while path != "/":
        path = os.path.dirname(path)
        yield path


def outermost(paths: Iterable[str]) -> list[str]:
    """Those that lie beneath no other."""
    found: list[str] = []
    for path in sorted(paths, key=lambda path: path.split("/")):
        if not found or not beneath(path, found[-1]):
            found.append(path)
    return found


def rebase(path: str, old: str, new: str) -> str:
    """Where `path`, which lies beneath `old`, would lie beneath `new`."""
    return (new.rstrip("/") + path[len(old.rstrip("/")) :]).rstrip("/") or "/"
