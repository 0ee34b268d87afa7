"""Changes to files, their diffs and undos, in words. All of it is inert."""

from collections.abc import Iterator

from rich.text import Text

from agentwatch.analysis.changed_files import CallFiles, ShownChange
from agentwatch.core.text import inert
from agentwatch.records import outcomes, quoting, times
from agentwatch.records.change import FileChange
from agentwatch.records.undo import UndoRecord
from agentwatch.ui import lines

_LONGEST_LINE = 400
_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def target(change: FileChange, cwd: str | None) -> str:
    text = quoting.path(change.path, cwd) + ("/" if change.type == "folder" else "")
    return text if change.new_path is None else f"{text} → {quoting.path(change.new_path, cwd)}"


def note(one: ShownChange) -> str:
    change = one.change
    if not change.undoable:
        return inert(f"CANNOT be undone: {change.reason}")
    parts = (
        "undone" if change.undone else "",
        "another call wrote to it at the same time" if change.shared else "",
        one.remark and inert(f"no diff: {one.remark}"),
    )
    return "; ".join(filter(None, parts))


def diff_line(line: str) -> str:
    return quoting.clipped(line[:1] + line[1:].expandtabs(4), _LONGEST_LINE)


def rows(files: CallFiles, cwd: str | None, hint: str) -> Iterator[tuple[str, Text]]:
    """`hint` says where the rest is."""
    for place, one in enumerate(files.shown):
        line = Text.assemble((f"{one.change.change:<8} ", lines.QUIET), target(one.change, cwd))
        if said := note(one):
            line.append("  " + said, lines.QUIET if one.change.undoable else lines.WARNING)
        yield "" if place else "changed", line
        for text in one.diff:
            yield "", Text.assemble("  ", (diff_line(text), _STYLES.get(text[:1], "")))
        if one.more_lines:
            more = outcomes.counted(one.more_lines, "more line")
            yield "", Text(f"  and {more} ({hint})", lines.QUIET)
    if files.omitted:
        yield "", Text(f"and {files.omitted:,} more ({hint})", lines.QUIET)


def undo_text(undo: UndoRecord) -> str:
    what = "call" if undo.call_uid or undo.from_call_uid else "run"
    what = what if undo.of == undo.run else quoting.name(undo.of)
    parts = (
        f"{what} undone by {quoting.name(undo.user)} at {times.clock(undo.time)}",
        "with all later calls" if undo.from_call_uid else "",
        "some paths only" if undo.paths else "",
        "forced" if undo.forced else "",
        outcomes.counted(undo.changes, "change"),
        "" if undo.complete else "INTERRUPTED",
    )
    return ", ".join(filter(None, parts))
