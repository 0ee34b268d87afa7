"""What a built-in's `${name}` stands for."""

from typing import NamedTuple


class Found(NamedTuple):
    path: str
    rest: str = "**"  # the pattern beneath it; empty for the path alone
    args: tuple[tuple[str, ...], ...] | None = None
    listing: bool = False
    # A grant that opens nothing above it. Landlock gets no rule for a path that is missing or
    # `held`, so there only a warden can do the writing.
    tight: bool = False
    held: bool = False
    folder: bool = False  # a `write` grant holds only for a folder, so no symlink takes its place
    files: bool = False  # a forbid spares a folder of that name
    private: bool = False  # the run gets an empty folder of its own there
    excepts: tuple[str, ...] = ()  # bound patterns


def listing(folder: str) -> Found:
    return Found(folder, "", listing=True)


def as_folder(path: str) -> Found:
    return Found(path, "", tight=True, held=True, folder=True)
