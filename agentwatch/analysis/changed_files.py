"""What each call of a run did to files, for a report or a screen. Paths and diffs are masked."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from agentwatch.analysis import masked_diffs
from agentwatch.core.errors import AgentwatchError
from agentwatch.policy.judge.actions import FileUse
from agentwatch.policy.judge.profile import Profile
from agentwatch.policy.judge.redact import Redactor
from agentwatch.policy.judge.rulebook import Rulebook
from agentwatch.policy.judge.scopes import Grant
from agentwatch.policy.judge.verdicts import judge
from agentwatch.records import values
from agentwatch.records.change import FileChange
from agentwatch.records.run import Run
from agentwatch.records.values import Fields
from agentwatch.store.query.bundled import BundleLayout
from agentwatch.store.query.reader import Reader
from agentwatch.undo.changes import list_changes
from agentwatch.undo.choice import Choice
from agentwatch.undo.git_folders import git_folder_of
from agentwatch.undo.history import RunHistory
from agentwatch.undo.patches.files import file_patches

_LARGEST = 256 << 10  # of a file whose diff is shown


class DiffRoom(NamedTuple):
    """How much is shown."""

    files: int  # of one call
    lines: int  # of one file
    deleted_lines: int  # of one that was deleted
    calls: int  # that get diffs; each takes a pass over the run's steps
    all_lines: int  # after which no further call does


BRIEF = DiffRoom(files=12, lines=20, deleted_lines=4, calls=100, all_lines=5000)
AMPLE = DiffRoom(files=100, lines=200, deleted_lines=200, calls=200, all_lines=50_000)
FULL = DiffRoom(files=1000, lines=5000, deleted_lines=5000, calls=1000, all_lines=1_000_000)


@dataclass
class ShownChange:
    change: FileChange
    diff: list[str] = field(default_factory=list)
    more_lines: int = 0
    remark: str | None = None  # why there is no diff

    def to_json(self) -> Fields:
        diff = {"diff": values.clean("\n".join(self.diff))} if self.diff else {}
        more = {"diff_omitted": self.more_lines} if self.more_lines else {}
        return self.change.to_json() | diff | more


class CallFiles(NamedTuple):
    shown: tuple[ShownChange, ...] = ()
    omitted: int = 0


class RunFiles:
    """Where the shelf is gone or closed to this user, it goes by the chain and has no diffs."""

    def __init__(
        self, reader: Reader, run: Run, rulebook: Rulebook[Profile] | None, room: DiffRoom
    ) -> None:
        self._rulebook, self._room = rulebook, room
        self._redact = rulebook.redact if rulebook else Redactor(())
        self._history: RunHistory | None = None
        self._calls_left, self._lines_left = room.calls, room.all_lines
        self.gap: str | None = None  # why diffs are missing
        gap = "What was kept of the changed files has expired, so there are no diffs and no undo."
        if isinstance(reader.layout, BundleLayout):
            gap = "A bundle has no contents of files, so there are no diffs."
        try:
            history = RunHistory(reader.layout, reader, run.id)
            if history.is_kept:
                self._history, changes = history, list_changes(history)
        except PermissionError:
            gap = "Only root can read the changed files, so there are no diffs."
        except (AgentwatchError, OSError) as error:
            gap = f"There are no diffs: {error}."
        if not self._history:
            changes = [one for one in reader.changes(run=run.id) if "undo" not in one.more]
            self.gap = gap if changes else None
        self._by_call: dict[str | None, list[FileChange]] = defaultdict(list)
        for change in changes:
            self._by_call[change.call_uid].append(change)

    def of_call(self, uid: str | None) -> CallFiles:
        """With None, what was changed outside calls."""
        changes = self._by_call.get(uid, [])
        chosen = sorted(changes, key=_rank)[: self._room.files]
        shown = tuple(ShownChange(self._with_masked_paths(change)) for change in chosen)
        by_path = {
            exact.new_path or exact.path: one
            for exact, one in zip(map(FileChange.exact, chosen), shown, strict=True)
            if exact.type != "folder" and not _is_gits(exact)
        }
        if by_path and self._history and min(self._calls_left, self._lines_left) <= 0:
            self.gap = "Later calls have no diffs here; ask for one with --call."
        elif by_path and self._history:
            self._calls_left -= 1
            renamed = {c.exact().new_path: c.exact().path for c in changes if c.new_path}
            self._add_diffs(self._history, uid, by_path, renamed)
        return CallFiles(shown, len(changes) - len(shown))

    def _add_diffs(
        self,
        history: RunHistory,
        uid: str | None,
        by_path: dict[str, ShownChange],
        renamed: dict[str | None, str],
    ) -> None:
        choice = Choice(paths=tuple(by_path), only=uid or "")
        try:
            for patch in file_patches(history, choice, binary=False, largest=_LARGEST):
                if one := by_path.get(patch.path):
                    names = patch.path, renamed.get(patch.path, patch.path)
                    is_secret = any(map(self._is_secret, names))
                    lines = masked_diffs.masked(patch.text, patch.path, self._redact, is_secret)
                    is_deleted = one.change.change == "deleted"
                    most = self._room.deleted_lines if is_deleted else self._room.lines
                    one.diff, one.remark = lines[:most], patch.remark
                    self._lines_left -= len(one.diff)
                    one.more_lines = len(lines) - len(one.diff)
        except (AgentwatchError, OSError) as error:
            self.gap = f"Some diffs are missing: {error}."

    def _is_secret(self, path: str) -> bool:
        """Also a file that the policy forbids tools, or the orchestrator, to read."""
        book = self._rulebook
        grants = [Grant(book.residual), Grant(book.orchestrator)] if book else []
        is_forbidden = bool(grants) and judge(grants, FileUse("read", path)).forbidden
        return is_forbidden or masked_diffs.is_secret_by_name(path)

    def _with_masked_paths(self, change: FileChange) -> FileChange:
        fields = change.exact().to_json()
        for name in fields.keys() & {"path", "new_path"}:
            fields[name] = self._redact.path(fields[name])
        return FileChange.from_json(values.with_exact(fields))


def _is_gits(change: FileChange) -> bool:
    return git_folder_of(change.path) is not None


def _rank(change: FileChange) -> tuple[bool, bool, bool, bool]:
    """What people look for comes first."""
    return change.undoable, _is_gits(change), change.type == "folder", change.change == "created"
