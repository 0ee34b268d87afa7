"""A quick look at the disk, to tell an odd name from a mistake."""

import difflib
import os
import unicodedata
from collections import deque
from contextlib import suppress
from itertools import islice

MAX_ENTRIES = 2000  # looked at beneath one folder
_MAX_FOLDERS = 16  # that are searched for one policy
_NOT_THE_PROJECTS = {".git", "node_modules", "__pycache__"}


def names_in(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as listing:
        return sorted(entry.name for entry in islice(listing, MAX_ENTRIES))
    return []


def is_environment(path: str) -> bool:
    """A virtual environment, which is often called `.env` or nearly so."""
    return os.path.exists(path + "/pyvenv.cfg")


def near(path: str, *, typos: bool = True) -> str | None:
    """What exists in place of the first missing name, in another case or form or with a typo."""
    while not os.path.isdir(os.path.dirname(path)):
        path = os.path.dirname(path)
    folder, name = os.path.split(path)
    others = {_folded(other): other for other in names_in(folder) if other != name}
    close = difflib.get_close_matches(_folded(name), others, n=1, cutoff=0.85 if typos else 1)
    found = os.path.join(folder, others[close[0]]) if close else None
    return None if found is None or os.path.lexists(path) or is_environment(found) else found


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


class FolderSurvey:
    """The paths nearest the top of a folder. Each folder is read once."""

    def __init__(self) -> None:
        self._found: dict[str, dict[str, bool]] = {}

    def beneath(self, root: str) -> dict[str, bool]:
        """Each path, and whether it is a folder."""
        if root not in self._found and len(self._found) < _MAX_FOLDERS:
            self._found[root] = _walk(root)
        return self._found.get(root, {})


def _walk(root: str) -> dict[str, bool]:
    found: dict[str, bool] = {}
    pending = deque([root])
    while pending and len(found) < MAX_ENTRIES:
        with suppress(OSError), os.scandir(pending.popleft()) as listing:
            for entry in islice(listing, MAX_ENTRIES - len(found)):
                is_folder = entry.is_dir(follow_symlinks=False)
                if is_folder and is_environment(entry.path):
                    continue
                found[entry.path] = is_folder
                if is_folder and entry.name not in _NOT_THE_PROJECTS:
                    pending.append(entry.path)
    return found
