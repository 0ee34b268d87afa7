"""Changes to files on their way into the chain: a run's through the daemon, an undo's directly."""

from collections.abc import Iterable, Sequence
from contextlib import closing

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.records import times
from agentwatch.records.undo import UndoRecord
from agentwatch.records.values import Fields
from agentwatch.store import database, keys, rows, schema
from agentwatch.store.chain import Chain


def add_changes(
    chain: Chain,
    run: int,
    changes: Iterable[Fields],
    call: int = 0,
    part: int | None = None,
    undo: str | None = None,
) -> None:
    """Each is a `FileChange.to_json()`, with its time in nanoseconds."""
    columns = schema.newest().tables["change_rows"].columns
    owner = {"run": run, "call": call, "part": part, "undo": undo}
    for change in changes:
        chain.add("change_rows", rows.from_fields(columns, change | owner))


def add_undo(layout: Layout, undo: UndoRecord, changes: Sequence[Fields]) -> None:
    """Works with or without a daemon. An undo that the chain has already is left as it is."""
    database.open_to_read(layout.store).close()  # fails if there is no store, and makes none
    with database.explained(layout.store), closing(database.open_to_write(layout.store)) as db:
        chain = Chain(db, keys.Signer(layout), layout.store)
        with chain.extending():
            runs = rows.select(db, "run_starts", "id = ?", undo.run)
            if not runs:
                raise AgentwatchError(f"there is no run {undo.run!r}; see `agentwatch runs`")
            time = times.parse(undo.time)
            if rows.select(db, "undo_rows", "id = ? AND time = ?", undo.id, time):
                return
            run = runs[0]["no"]
            fields = undo.to_json() | {"run": run, "time": time}
            columns = schema.newest().tables["undo_rows"].columns
            chain.add("undo_rows", rows.from_fields(columns, fields | {"changes": len(changes)}))
            add_changes(chain, run, changes, undo=undo.id)
            chain.checkpoint()
