"""A call's diff and its undo, for the screen. The methods block, so it calls them on a thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rich.console import RenderableType
from rich.text import Text

from agentwatch.analysis.changed_files import AMPLE, RunFiles
from agentwatch.analysis.grant_use import Grants
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert
from agentwatch.records import outcomes, quoting
from agentwatch.store import database
from agentwatch.store.query.reader import Reader
from agentwatch.ui import file_lines, lines
from agentwatch.ui.screen import detail
from agentwatch.undo.choice import Choice
from agentwatch.undo.history import RunHistory
from agentwatch.undo.restore import undoing
from agentwatch.undo.restore.findings import Obstacle, UndoPreview

_LISTED = 200  # of each kind


class UndoOffer(NamedTuple):
    body: RenderableType
    is_possible: bool


class Selected(NamedTuple):
    """A call. With no uid, its diff is of what was done outside calls, and its undo of the run."""

    layout: Layout
    run: str
    uid: str | None

    def diff(self) -> RenderableType:
        with self._reading() as reader:
            run = reader.find_run(self.run)
            files = RunFiles(reader, run, Grants(reader, run).rulebook(), AMPLE)
            rows = file_lines.rows(files.of_call(self.uid), run.cwd, "`agentwatch diff`")
            shown = [text for _, text in rows] or [Text("No changes to files are on record.")]
        if files.gap:
            shown.insert(0, Text(inert(files.gap), lines.WARNING))
        return Text("\n").join(shown)

    def offer(self) -> UndoOffer:
        with self._reading() as reader:
            history = RunHistory(self.layout, reader, self.run)
            found = undoing.preview(history, Choice(self.uid))
        if not (found.actions or found.conflicts or found.barriers or found.losses):
            raise AgentwatchError("nothing to undo")
        is_possible = bool(found.actions) and not (found.conflicts or found.barriers)
        return UndoOffer(detail.table(self._described(found, history.run.exact().cwd)), is_possible)

    def undo(self) -> str:
        """What it has come to."""
        with self._reading() as reader:
            result = undoing.take_back(RunHistory(self.layout, reader, self.run), Choice(self.uid))
        found = result.preview
        if result.stopped:
            path, reason = (*found.barriers, *found.conflicts)[0]
            raise AgentwatchError(f"nothing was changed: {path}: {reason}")
        if not result.id:
            return "nothing to undo"
        left = f" but for {outcomes.counted(len(found.losses), 'file')}" if found.losses else ""
        return f"undone{left}; to go back: agentwatch undo --run {result.id}"

    def _described(self, found: UndoPreview, cwd: str) -> list[tuple[str, str]]:
        """What stands in the way, or will stay, comes first."""

        def told(label: str, obstacles: list[Obstacle]) -> list[tuple[str, str]]:
            return [(label, f"{quoting.path(path, cwd)}: {inert(why)}") for path, why in obstacles]

        actions = [
            (remedy, " → ".join(quoting.path(each, cwd) for each in paths if each))
            for remedy, *paths in found.actions
        ]
        pairs = []
        if found.conflicts:
            call = f" --call {self.uid}" if self.uid else ""
            command = f"agentwatch undo --run {self.run}{call} --force"
            pairs.append(("note", f"`{command}` goes on, and keeps what it overwrites"))
        for kind in (
            told("IN THE WAY", found.barriers),
            told("CONFLICT", found.conflicts),
            told("CANNOT UNDO", found.losses),
            [("note", inert(warning)) for warning in found.warnings],
            actions,
        ):
            pairs += kind[:_LISTED]
            if kind[_LISTED:]:
                pairs.append(("", f"and {len(kind) - _LISTED:,} more"))
        return pairs

    @contextmanager
    def _reading(self) -> Iterator[Reader]:
        with database.explained(self.layout.store), Reader(self.layout) as reader:
            yield reader
