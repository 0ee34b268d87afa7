"""The patch of each file that the chosen steps changed."""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from agentwatch.core.errors import AgentwatchError
from agentwatch.undo import net
from agentwatch.undo.choice import WHOLE_RUN, Choice, Chosen
from agentwatch.undo.history import RunHistory
from agentwatch.undo.net import FileVersion, NetDifference
from agentwatch.undo.patches import git_format
from agentwatch.undo.patches.git_format import PatchSide
from agentwatch.undo.patches.snapshots import Snapshot
from agentwatch.undo.restore.contents import cut, size_of
from agentwatch.undo.restore.overlay import Contents
from agentwatch.undo.steps import Loss, Step, StepKind
from agentwatch.undo.tracking import NameTracker

LARGEST = 64 << 20

_NOT_KEPT = "its contents were not kept, and are no longer on the disk"
_UNFINISHED = "the run's journal breaks off while it was being written"
_WRITES = (StepKind.WRITE, StepKind.APPEND)


class FilePatch(NamedTuple):
    path: str  # absolute and exact; the new one of a renamed file
    text: bytes  # from `diff --git` on, and not masked. Empty if there is a `remark`.
    applies: bool  # false outside the run's folder and in `.git`, where git takes no patch
    remark: str | None = None  # why there is no text, such as "its contents were not kept"


class _Side(NamedTuple):
    """A file before or after, not yet read."""

    path: bytes
    mode: int
    version: FileVersion | None  # None if no step names it, and it only moved with its folder


class _Pair(NamedTuple):
    old: _Side | None
    new: _Side | None
    is_same: bool = False  # in its contents

    @property
    def paths(self) -> list[bytes]:
        return [side.path for side in (self.old, self.new) if side]


class _NoText(Exception):
    pass


def file_patches(
    history: RunHistory, choice: Choice = WHOLE_RUN, *, binary: bool = True, largest: int = LARGEST
) -> Iterator[FilePatch]:
    """By path. Each file is read only when its turn comes, and not if it is over `largest` bytes.

    Without `binary`, the patch of a binary file only says that it differs.
    """
    if not history.is_kept:
        raise AgentwatchError(f"run {history.run.id}: {history.why_not_kept}")
    chosen = Chosen(history, choice)
    unseen = {path for event in filter(chosen.has_event, history.unseen) for path in event.paths}
    for path in sorted(unseen):
        if chosen.has_path(os.fsencode(path)):
            yield FilePatch(path, b"", False, net.LOSSES[Loss.UNSEEN])
    if not (indexes := chosen.of_calls()):
        return
    with (
        contextlib.closing(Snapshot(history, indexes[0])) as before,
        contextlib.closing(Snapshot(history, indexes[-1] + 1)) as after,
    ):
        writer = _PatchWriter(os.fsencode(history.run.exact().cwd), before, after, binary, largest)
        pairs = list(_pairs([history.steps[index] for index in indexes], before))
        for pair in sorted(_untangled(pairs, writer), key=lambda pair: pair.paths[-1]):
            if any(map(chosen.has_path, pair.paths)) and (patch := writer.patch(pair)):
                yield patch


def _pairs(steps: list[Step], before: Snapshot) -> Iterator[_Pair]:
    differences, tracker = net.differences(steps), None
    named = {each.old.path for each in differences if each.old}
    for difference in differences:
        old, new = difference.old, difference.new
        either = old or new
        if either and not stat.S_ISDIR(either.state.mode):
            yield _Pair(_side(old), _side(new), bool(old and new) and not difference.modified)
        elif old and new and old.path != new.path:
            tracker = tracker or NameTracker(steps)
            yield from _carried(difference, before, named, tracker)


def _carried(
    folder: NetDifference, before: Snapshot, named: set[bytes], tracker: NameTracker
) -> Iterator[_Pair]:
    """The files that went along with a folder."""
    assert folder.old and folder.new
    for rest, file in before.beneath(folder.old.path):
        old, new = folder.old.path + rest, folder.new.path + rest
        # A folder in between may have gone elsewhere, and then tells of its own files.
        if old not in named and tracker.find(new).origin == old:
            named.add(old)
            yield _Pair(_Side(old, file.mode, None), _Side(new, file.mode, None), True)


def _side(version: FileVersion | None) -> _Side | None:
    return _Side(version.path, version.state.mode, version) if version else None


def _untangled(pairs: list[_Pair], writer: "_PatchWriter") -> Iterator[_Pair]:
    """Each path comes in one pair alone. A rename stays one only if git can take it so."""
    olds = {pair.old.path: pair.old for pair in pairs if pair.old}
    news = {pair.new.path: pair.new for pair in pairs if pair.new}
    for pair in pairs:
        old, new, _ = pair
        if not old or not new:
            continue
        is_plain = stat.S_ISREG(old.mode) and old.path not in news and new.path not in olds
        if old.path == new.path or (is_plain and all(map(writer.applies, pair.paths))):
            del olds[old.path], news[new.path]
            yield pair
    yield from (_Pair(olds.get(path), news.get(path)) for path in olds | news)


class _PatchWriter:
    def __init__(
        self, cwd: bytes, before: Snapshot, after: Snapshot, binary: bool, largest: int
    ) -> None:
        self._cwd, self._before, self._after = cwd.rstrip(b"/") + b"/", before, after
        self._binary, self._largest = binary, largest

    def applies(self, path: bytes) -> bool:
        names = path.removeprefix(self._cwd).lower().split(b"/")
        return path.startswith(self._cwd) and b".git" not in names

    def patch(self, pair: _Pair) -> FilePatch | None:
        path, applies = os.fsdecode(pair.paths[-1]), self.applies(pair.paths[-1])
        old, new = (_if_git_knows(side) for side in pair[:2])
        if not old and not new:
            return None
        try:
            first = self._load(old, self._before, pair.is_same)
            second = self._load(new, self._after, pair.is_same)
        except _NoText as error:
            return FilePatch(path, b"", applies, str(error))
        except OSError as error:
            return FilePatch(path, b"", applies, f"it cannot be read: {error.strerror}")
        text = git_format.patch(first, second, self._binary and applies)
        return FilePatch(path, text, applies) if text else None

    def _load(self, side: _Side | None, snapshot: Snapshot, is_same: bool) -> PatchSide | None:
        if side is None:
            return None
        data = b"" if is_same else self._read(side, snapshot)
        return PatchSide(os.path.relpath(side.path, self._cwd), side.mode, data)

    def _read(self, side: _Side, snapshot: Snapshot) -> bytes:
        version, reader = side.version, snapshot.reader
        if version and stat.S_ISLNK(side.mode) and version.state.sha256:
            return version.file.target
        if version and version.state.size > self._largest:
            raise _NoText(f"it is too large to show, at {version.state.size:,} bytes")
        if version and snapshot is self._after and _is_under_way(version):
            if not snapshot.is_live:
                raise _NoText(_UNFINISHED)
            version = None  # so the disk tells
        sha256 = version.state.sha256 if version else None
        contents = reader.kept(sha256)
        if contents is None:
            past = snapshot.file(side.path)
            if past and stat.S_ISLNK(side.mode) and past.target:
                return past.target
            if not past or past.contents is None:
                raise _NoText(_NOT_KEPT)
            contents = cut(past.contents, version.state.size) if version else past.contents
            if size_of(contents) > self._largest:
                raise _NoText(f"it is too large to show, at {size_of(contents):,} bytes")
            if version and not _is_as_recorded(version, snapshot, contents):
                raise _NoText(_NOT_KEPT)
        return b"".join(reader.chunks(contents))


def _is_under_way(version: FileVersion) -> bool:
    """Whether it was opened for writing, and no step says what came of that."""
    writes = (step for step in reversed(version.file.steps) if step.kind in _WRITES)
    last = next(writes, None)
    return bool(last and last.before and last.after == last.before._replace(sha256=None))


def _is_as_recorded(version: FileVersion, snapshot: Snapshot, contents: Contents) -> bool:
    """As far as the steps have hashes."""
    if size_of(contents) != version.state.size:
        return False
    if version.state.sha256:
        return snapshot.reader.sha256(contents) == version.state.sha256
    last = next(
        (step for step in reversed(version.file.steps) if step.kind is StepKind.APPEND), None
    )
    if last and last.before and last.after and last.after.size == version.state.size:
        return last.after.sha256 in (None, snapshot.reader.sha256(contents, last.before.size))
    return True


def _if_git_knows(side: _Side | None) -> _Side | None:
    return side if side and (stat.S_ISREG(side.mode) or stat.S_ISLNK(side.mode)) else None
