"""What git keeps for itself. One commit changes a dozen such files, which hide the real ones."""

import os

from agentwatch.core.paths import ancestors


def git_folder_of(path: str) -> str | None:
    """The `.git` that this path is, or lies in."""
    above, found, _ = (path + "/").partition("/.git/")
    return above + "/.git" if found else None


def way_from_top(folder: str) -> str:
    """From the top of the repository that holds this folder. Empty at the top, and in none."""
    for top in (folder, *ancestors(folder)):
        if os.path.lexists(os.path.join(top, ".git")):
            return "" if top == folder else os.path.relpath(folder, top)
    return ""


def is_bookkeeping(path: str) -> bool:
    """In a `.git`, and neither a hook nor settings, which people have to see."""
    folder = git_folder_of(path)
    if folder in (None, path):
        return False
    above, name = os.path.split(path)
    is_hook = os.path.basename(above) == "hooks" and not name.endswith(".sample")
    return not (is_hook or name in ("config", "config.worktree", "attributes"))
