"""`agentwatch changes`."""

import json
import sys

import click

from agentwatch.cli.undoing.choosing import choice_options, history_of, resolved
from agentwatch.core.layout import Layout
from agentwatch.records import quoting
from agentwatch.records.change import FileChange
from agentwatch.undo.changes import list_changes
from agentwatch.undo.choice import Choice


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
    if as_json:
        encode = json.JSONEncoder(separators=(",", ":")).encode
        sys.stdout.writelines(encode(change.to_json()) + "\n" for change in found)
    elif found:
        rows = [("CALL", "TOOL", "CHANGE", "PATH")]
        rows += (_row(change.exact(), history.run.exact().cwd) for change in found)
        widths = [max(len(row[column]) for row in rows) for column in range(3)]
        for row in rows:
            click.echo("  ".join([*map(str.ljust, row, widths), row[-1]]))
    else:
        click.echo(f"agentwatch: no changes found in {history.id}", err=True)
    sys.stdout.flush()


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
