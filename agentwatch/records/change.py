"""The record of what one call did to one path, all its steps taken together."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from agentwatch.records.base import Record

ChangeKind = Literal["created", "modified", "deleted", "renamed", "attributes"]
FileType = Literal["file", "folder", "symlink", "other"]


@dataclass(slots=True, kw_only=True)
class FileChange(Record):
    kind = "change"
    sparse = frozenset(
        {"new_path", "type", "reason", "shared", "undone", "sha256_appended"}
        | {"sha256_before", "sha256_after", "size_before", "size_after"}
        | {"mode_before", "mode_after"}
    )

    time: str  # of its last step
    run: str | None = None
    call: str | None = None
    call_uid: str | None = None
    tool: str | None = None
    path: str
    change: ChangeKind
    undoable: bool

    new_path: str | None = None  # where a renamed file went
    type: FileType | None = None  # unknown where only an event tells of the change
    reason: str | None = None  # why it is not undoable
    shared: bool = False  # another call wrote to the file at the same time
    undone: bool = False
    # Of a file's contents or a symlink's target, where they were hashed.
    sha256_before: str | None = None
    sha256_after: str | None = None
    sha256_appended: str | None = None  # a large file that only grew: of the added bytes
    size_before: int | None = None
    size_after: int | None = None
    mode_before: str | None = None  # in octal, such as "644"
    mode_after: str | None = None


@dataclass
class ChangeTally:
    files: Counter[ChangeKind] = field(default_factory=Counter)  # all but folders
    folders: int = 0
    lost: int = 0  # of both, those that cannot be taken back

    def add(self, kind: ChangeKind, is_folder: bool, is_lost: bool, count: int = 1) -> None:
        if is_folder:
            self.folders += count
        else:
            self.files[kind] += count
        self.lost += is_lost * count
