"""The patch of each file that the chosen steps changed."""

from collections.abc import Iterator
from typing import NamedTuple

from agentwatch.undo.choice import WHOLE_RUN, Choice
from agentwatch.undo.history import RunHistory

LARGEST = 64 << 20


class FilePatch(NamedTuple):
    path: str  # absolute and exact; the new one of a renamed file
    text: bytes  # from `diff --git` on, and not masked. Empty if there is a `remark`.
    applies: bool  # false outside the run's folder and in `.git`, where git takes no patch
    remark: str | None = None  # why there is no text, such as "its contents were not kept"


def file_patches(
    history: RunHistory, choice: Choice = WHOLE_RUN, *, binary: bool = True, largest: int = LARGEST
) -> Iterator[FilePatch]:
    """By path. Each file is read only when its turn comes, and not if it is over `largest` bytes.

    Without `binary`, the patch of a binary file only says that it differs.
    """
    raise NotImplementedError
