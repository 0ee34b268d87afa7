"""`agentwatch changes`."""

import itertools
import json
import sys
from collections import defaultdict
from collections.abc import Iterator

import click

from agentwatch.cli.undoing.choosing import choice_options, earlier_run, history_of, resolved
from agentwatch.core.layout import Layout
from agentwatch.records import quoting
from agentwatch.records.change import FileChange
from agentwatch.undo.changes import list_changes
from agentwatch.undo.choice import Choice
from agentwatch.undo.git_folders import git_folder_of, is_bookkeeping


@click.command()
@choice_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.pass_obj
def changes(
    layout: Layout,
    run: str | None,
    call: str | None,
    since: str | None,
    paths: tuple[str, ...],
    as_json: bool,
) -> None:
    """List the files that each call of a run changed."""
    with history_of(layout, run, call, since) as history:
        found = list_changes(history, Choice(call, since, resolved(paths, history)))
        hint = "" if found or run or call or since else earlier_run(history)
    if as_json:
        encode = json.JSONEncoder(separators=(",", ":")).encode
        sys.stdout.writelines(encode(change.to_json()) + "\n" for change in found)
    elif found:
        rows = [("CALL", "TOOL", "CHANGE", "PATH")]
        exact, cwd = [change.exact() for change in found], history.run.exact().cwd
        rows += (_row(change, cwd) for change in exact) if paths else _folded(exact, cwd)
        widths = [max(len(row[column]) for row in rows) for column in range(3)]
        for row in rows:
            click.echo("  ".join([*map(str.ljust, row, widths), row[-1]]))
    else:
        click.echo(f"agentwatch: no changes found in {history.id}{hint}", err=True)
    sys.stdout.flush()


def _folded(found: list[FileChange], cwd: str) -> Iterator[tuple[str, str, str, str]]:
    """What a call changed of git's bookkeeping takes one row, after its other changes."""
    for _, own in itertools.groupby(found, lambda change: change.call_uid):
        folded = defaultdict(list)
        for change in own:
            paths = filter(None, (change.path, change.new_path))
            if change.undoable and not change.shared and all(map(is_bookkeeping, paths)):
                folded[git_folder_of(change.path) or "", change.undone].append(change)
            else:
                yield _row(change, cwd)
        for (folder, undone), inside in folded.items():
            call, tool, kind, detail = _row(inside[0], cwd)
            if inside[1:]:
                kinds = {change.change for change in inside}
                kind = kind if len(kinds) == 1 else "modified"
                note = "undone" if undone else "give it as PATH to list them"
                detail = f"{quoting.path(folder, cwd)}/*  ({len(inside):,} changes; {note})"
            yield call, tool, kind, detail


def _row(change: FileChange, cwd: str) -> tuple[str, str, str, str]:
    detail = quoting.path(change.path, cwd) + ("/" if change.type == "folder" else "")
    if change.new_path is not None:
        detail += " -> " + quoting.path(change.new_path, cwd)
    notes = []
    if change.change == "attributes" and change.mode_before != change.mode_after:
        notes.append(f"mode {change.mode_before} -> {change.mode_after}")
    if change.shared:
        notes.append("another call wrote to it at the same time")
    if not change.undoable:
        notes.append(f"cannot be undone: {change.reason}")
    if change.undone:
        notes.append("undone")
    if notes:
        detail += f"  ({'; '.join(notes)})"
    return quoting.name(change.call or "-"), quoting.name(change.tool or "-"), change.change, detail
