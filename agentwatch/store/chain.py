"""Adding rows to the chain. The daemon, `checkpoint` and `prune` all go through here."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple

from agentwatch.core.errors import AgentwatchError
from agentwatch.store import hashing, keys, schema
from agentwatch.store.database import transaction
from agentwatch.store.formats.description import StoreFormat
from agentwatch.store.hashing import EventColumns, Row

_EVENT_WIDTH = len(EventColumns._fields) + 1
# One statement for many rows is about twice as fast as one each. Old SQLite allows 999 values.
_ROWS_AT_ONCE = 100
# Bounds the memory that `verify` needs for one link, which a batch and its spans may overshoot.
_ROWS_IN_LINK = 4096
LONGEST_LINK = 2 * _ROWS_IN_LINK


@cache
def _insert(table: str, rows: int = 1) -> str:
    width = len(("seq", *schema.newest().tables[table].columns, "mark"))
    one = "(" + ",".join("?" * width) + ")"
    return f"INSERT INTO {table} VALUES " + ",".join([one] * rows)


class Head(NamedTuple):
    """The chain's end, signed anew by every transaction. `state` is the writer's own JSON."""

    store: str
    key: str
    seq: int
    hash: str
    time: int
    state: str
    signature: str

    def statement(self) -> bytes:
        return hashing.statement("head", *self[:-1])

    def is_signed_by(self, public: str) -> bool:
        return self.key == public and keys.is_signed(public, self.statement(), self.signature)

    def signed_version(self) -> int:
        """The file's format when this was signed. Heads of format 1 need not name it."""
        try:
            return int(json.loads(self.state).get("format", 1))
        except (AttributeError, TypeError, ValueError, OverflowError, RecursionError):
            return 0  # no format: whoever signed this was not agentwatch


def read_head(db: sqlite3.Connection) -> Head | None:
    rows = db.execute("SELECT * FROM head LIMIT 2").fetchall()
    return Head(*rows[0]) if len(rows) == 1 and len(rows[0]) == len(Head._fields) else None


def start(db: sqlite3.Connection, signer: keys.Signer) -> None:
    """Make an empty file a store, inside the caller's transaction."""
    schema.create(db)
    store = os.urandom(8).hex()
    state = json.dumps({"format": schema.newest().version})
    head = Head(store, signer.public, 0, hashing.genesis(store).hex(), time.time_ns(), state, "")
    db.execute("INSERT INTO head VALUES (?,?,?,?,?,?,?)", _signed(head, signer))


def _signed(head: Head, signer: keys.Signer) -> Head:
    return head._replace(signature=signer.sign(head.statement()))


class Chain:
    """Appends to one store. Rows are added inside `with chain.extending():`."""

    def __init__(self, db: sqlite3.Connection, signer: keys.Signer, path: str) -> None:
        # One snapshot of both, as a daemon may be migrating the file.
        with nullcontext() if db.in_transaction else transaction(db, "DEFERRED"):
            head, version = read_head(db), schema.stated_version(db)
        # Signing on top of a forged head would make the forgery good.
        if head is None or not head.is_signed_by(signer.public):
            raise AgentwatchError(
                f"{path} does not end in this installation's signature; see `agentwatch verify`,"
                " then move it aside to start a new record"
            )
        if head.signed_version() != version:
            raise AgentwatchError(
                f"{path} claims format {version}, but was signed as format {head.signed_version()};"
                " see `agentwatch verify`, then move it aside to start a new record"
            )
        self.db, self.signer, self.head = db, signer, head
        self._rewind()

    @property
    def format(self) -> StoreFormat:
        return schema.numbered(self.head.signed_version())

    def migrate(self) -> None:
        """Bring the file to the newest format and sign that, in one transaction."""
        if self.format is not schema.newest():
            with self.extending():
                schema.migrate(self.db, self.format)
                self.state["format"] = schema.newest().version

    def _rewind(self) -> None:
        """Forget all that the signed head does not cover."""
        self.seq = self._linked = self.head.seq
        self.state: dict[str, Any] = json.loads(self.head.state)
        self._hash = bytes.fromhex(self.head.hash)
        self._parts: dict[str, list[bytes]] = {}

    @contextmanager
    def extending(self) -> Iterator[bool]:
        """One transaction. Yields whether another process has appended since the last one."""
        try:
            with transaction(self.db):
                yield self._catch_up()
                self.link()
                head = self.head._replace(
                    seq=self.seq,
                    hash=self._hash.hex(),
                    time=time.time_ns(),
                    state=json.dumps(self.state),
                )
                head = _signed(head, self.signer)
                self.db.execute("DELETE FROM head")
                self.db.execute("INSERT INTO head VALUES (?,?,?,?,?,?,?)", head)
        except BaseException:
            self._rewind()
            raise
        self.head = head

    def _catch_up(self) -> bool:
        stored = read_head(self.db)
        if stored == self.head:
            return False
        # A head that is forged or rolled back is not followed, so `verify` will find the break.
        if (
            stored is not None
            and stored.is_signed_by(self.signer.public)
            and stored.store == self.head.store
            and stored.seq >= self.head.seq
            and stored.signed_version() >= self.head.signed_version()
        ):
            self.head = stored
            self._rewind()
        return True

    def add(self, table: str, values: Row) -> int:
        """Store a row and return its seq. The values must be as SQLite will give them back."""
        # `prune` cuts between links, and must not part spans from their events.
        if self.seq - self._linked >= _ROWS_IN_LINK and table != "spans":
            self.link()
        self.seq += 1
        row = (self.seq, *values)
        encoded, mark = hashing.encode_row(row)
        self.db.execute(_insert(table), (*row, mark))
        self._parts.setdefault(table, []).append(encoded)
        return self.seq

    def add_events(self, events: EventColumns) -> None:
        """Store events whose seqs continue from `self.seq`."""
        encoded, marks = hashing.encode_events(events)
        if schema.EVENTS in self._parts:
            self.link()
        self._parts[schema.EVENTS] = encoded
        self.seq += len(marks)
        flat: list[Any] = [0] * (len(marks) * _EVENT_WIDTH)
        for index, column in enumerate((*events, marks)):
            flat[index::_EVENT_WIDTH] = column
        step = _EVENT_WIDTH * _ROWS_AT_ONCE
        whole = len(flat) - len(flat) % step
        if whole:
            self.db.executemany(
                _insert(schema.EVENTS, _ROWS_AT_ONCE),
                [flat[i : i + step] for i in range(0, whole, step)],
            )
        self.db.executemany(
            _insert(schema.EVENTS),
            [flat[i : i + _EVENT_WIDTH] for i in range(whole, len(flat), _EVENT_WIDTH)],
        )

    def link(self) -> None:
        """Close the rows added so far under one hash."""
        if self._parts:
            self._hash = hashing.link_hash(self._hash, self.seq, self._parts)
            self.db.execute("INSERT INTO links VALUES (?, ?)", (self.seq, self._hash))
            self._parts = {}
            self._linked = self.seq

    def checkpoint(self, *, kept: bool = False) -> int:
        """Record a signature over all earlier rows. `prune` never removes one that is `kept`."""
        self.link()
        fields = (self.seq, self._hash.hex(), time.time_ns())
        signature = self.signer.sign(hashing.statement("checkpoint", self.head.store, *fields))
        return self.add("checkpoints", (*fields, signature, int(kept)))
