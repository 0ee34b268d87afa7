"""`agentwatch undo`."""

import sys
from collections import Counter
from collections.abc import Sequence

import click

from agentwatch.cli.support.sudo import ensure_root
from agentwatch.cli.undoing.choosing import choice_options, earlier_run, history_of, resolved
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.records import quoting
from agentwatch.undo.changes import list_changes
from agentwatch.undo.choice import Choice
from agentwatch.undo.history import RunHistory
from agentwatch.undo.restore import undoing
from agentwatch.undo.restore.findings import Obstacle, Remedy, UndoAction, UndoPreview

_LISTED = 30  # actions, except with --dry-run
_DONE: dict[Remedy, str] = {
    "restore": "restored",
    "revert": "reverted",
    "remove": "removed",
    "move back": "moved back",
    "attributes": "with mode or owner reset",
}


@click.command()
@choice_options
@click.option("--dry-run", is_flag=True, help="List all that it would do, and change nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@click.option("--force", is_flag=True, help="Go on where a file has changed since; it is kept.")
@click.pass_obj
def undo(
    layout: Layout,
    run: str | None,
    call: str | None,
    since: str | None,
    paths: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    force: bool,
) -> None:
    """Take back the changes to files of a run, a call, or some paths.

    What it overwrites or removes is kept first, so an undo can be undone. Exits 1 if it changed
    nothing because a file has changed since, or if some file could not be taken back.
    """
    ensure_root()
    with history_of(layout, run, call, since) as history:
        choice, cwd = Choice(call, since, resolved(paths, history)), history.run.exact().cwd
        found = undoing.preview(history, choice)
        _stop_at_obstacles(found, force, cwd)
        if not found.actions and not any(not note.finished for note in history.notes):
            _say_why_nothing(history, choice, found, is_default=not (run or call or since))
            _say_what_stays(found, cwd, "Cannot be taken back:")
            sys.exit(1 if found.losses else 0)
        what = f"undo {history.id}" if history.is_undo else f"run {history.id}"
        click.echo(f"In {quoting.path(cwd)}, to take back changes of {what}:")
        _list(found.actions, cwd, None if dry_run else _LISTED)
        _section("Changed since; what is overwritten is kept first:", found.conflicts, cwd)
        _say_what_stays(found, cwd, "Cannot be taken back:")
        if dry_run:
            sys.exit(1 if found.losses else 0)
        if not yes and not _agrees():
            click.echo("Nothing was changed.")
            sys.exit(1)
        try:
            result = undoing.take_back(history, choice, force)
        except KeyboardInterrupt:
            raise AgentwatchError("interrupted; nothing is lost, so run it again") from None
    _stop_at_obstacles(result.preview, force, cwd)
    counts = Counter(action.remedy for action in result.preview.actions)
    done = ", ".join(f"{counts[remedy]:,} {_DONE[remedy]}" for remedy in _DONE if counts[remedy])
    click.echo(f"Undone: {done or 'nothing was left to do'}.")
    _say_what_stays(result.preview, cwd, "Not taken back:")
    if result.id:
        click.echo(f"To take this undo back: agentwatch undo --run {result.id}")
    sys.exit(1 if result.preview.losses else 0)


def _stop_at_obstacles(found: UndoPreview, force: bool, cwd: str) -> None:
    conflicts = [] if force else found.conflicts
    if not conflicts and not found.barriers:
        return
    _section("In conflict:", conflicts, cwd)
    _section("In the way of any undo:", found.barriers, cwd)
    click.echo("Nothing was changed.")
    if conflicts:
        click.echo("Name other paths, or go on with --force, which keeps what it overwrites.")
    sys.exit(1)


def _say_why_nothing(
    history: RunHistory, choice: Choice, found: UndoPreview, is_default: bool
) -> None:
    hint = earlier_run(history) if is_default and not history.steps else ""
    if found.losses:
        click.echo("Nothing can be undone.")
    elif list_changes(history, choice):
        click.echo("Nothing to undo: the files are as they were already.")
    elif choice.paths:
        raise AgentwatchError(
            f"{history.id} has no change to {choice.paths[0]}{hint or '; see `agentwatch changes`'}"
        )
    else:
        click.echo(f"Nothing to undo: no changes found in {history.id}{hint}.")


def _list(actions: Sequence[UndoAction], cwd: str, most: int | None) -> None:
    for remedy, path, new_path in actions[:most]:
        moved = f" -> {quoting.path(new_path, cwd)}" if new_path else ""
        click.echo(f"  {remedy:<10}  {quoting.path(path, cwd)}{moved}")
    if most and len(actions) > most:
        click.echo(f"  and {len(actions) - most:,} more, which --dry-run lists")


def _section(heading: str, obstacles: Sequence[Obstacle], cwd: str) -> None:
    if obstacles:
        click.echo(heading)
    for path, reason in obstacles:
        click.echo(f"  {quoting.path(path, cwd)}: {reason}")


def _say_what_stays(found: UndoPreview, cwd: str, heading: str) -> None:
    _section(heading, found.losses, cwd)
    for warning in found.warnings:
        click.echo(f"Note: {warning}.")


def _agrees() -> bool:
    try:
        return click.confirm("Go on?")
    except click.Abort:
        click.echo("\nThere was no answer. Give --yes to go on without one.")
        return False
