"""`agentwatch changes`."""

import itertools
import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import click

from agentwatch.cli.support.store_access import (
    bundle_option,
    incident_option,
    party_filters,
    reading,
    runs_during,
    window_options,
)
from agentwatch.cli.undoing.choosing import choice_options, earlier_run, history_of, resolved
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.party import Party
from agentwatch.records import quoting, times
from agentwatch.records.change import FileChange
from agentwatch.store.query.bundled import BundleLayout
from agentwatch.undo.changes import list_changes
from agentwatch.undo.choice import Choice, Chosen
from agentwatch.undo.git_folders import git_folder_of, is_bookkeeping
from agentwatch.undo.history import RunHistory


@click.command()
@choice_options
@party_filters
@incident_option
@partial(window_options, start="start")
@bundle_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.pass_obj
def changes(
    layout: Layout,
    run: str | None,
    call: str | None,
    since: str | None,
    paths: tuple[str, ...],
    session: str | None,
    user: str | None,
    incident: str | None,
    start: int | None,
    until: int | None,
    as_json: bool,
) -> None:
    """List the files that each call of a run changed."""
    if incident is not None and (run, call, since) != (None, None, None):
        raise click.UsageError("give --incident, or else --run, --call or --from")
    owners = None
    if incident is not None:
        with reading(layout) as reader:
            named = reader.find_incident(incident)
            run, owners = named.run, {named.call_uid}
            owners.update(each.uid for each in reader.calls(incident=named.id))
        if run is None:
            raise AgentwatchError(f"{named.id} is a gateway's, which sees no changes to files")
    if (session, user) != (None, None):
        with reading(layout) as reader:
            if (run, call, since) == (None, None, None):
                run = runs_during(reader, None, None, Party(session, user))[-1]
            theirs = {each.call_uid for each in reader.changes(run=run, session=session, user=user)}
            theirs |= {each.uid for each in reader.calls(run=run, session=session, user=user)}
        owners = theirs if owners is None else owners & theirs
    with _history(layout, run, call, since) as history:
        choice = Choice(call, since, resolved(paths, history))
        is_bundled = isinstance(layout, BundleLayout)
        found = _recorded(history, choice) if is_bundled else list_changes(history, choice)
        hint = "" if found or run or call or since else earlier_run(history)
    found = [
        change
        for change in found
        if (owners is None or change.call_uid in owners)
        and (start is None or start <= times.parse(change.time))
        and (until is None or times.parse(change.time) <= until)
    ]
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


@contextmanager
def _history(
    layout: Layout, run: str | None, call: str | None, since: str | None
) -> Iterator[RunHistory]:
    if isinstance(layout, BundleLayout):  # which has no daemon, and nothing that takes root
        with reading(layout) as reader:
            yield RunHistory(layout, reader, run, since if call is None else call)
    else:
        with history_of(layout, run, call, since) as history:
            yield history


def _recorded(history: RunHistory, choice: Choice) -> list[FileChange]:
    """As the chain has them, since a bundle lacks the steps."""
    chosen = Chosen(history, choice)
    numbers = {call.uid: number for number, call in history.calls.items()}
    return [
        change
        for change in history.reader.changes(run=history.run.id)
        for exact in [change.exact()]
        if "undo" not in change.more
        and chosen.has_call(numbers.get(change.call_uid or "", 0), times.parse(change.time))
        and any(
            path and chosen.has_path(os.fsencode(path)) for path in (exact.path, exact.new_path)
        )
    ]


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
