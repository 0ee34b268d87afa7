"""Recomputing the chain from the stored rows, and finding the row that breaks it."""

import sqlite3
import struct
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from agentwatch.store import hashing, schema
from agentwatch.store.chain import LONGEST_LINK
from agentwatch.store.formats import format_1
from agentwatch.store.formats.description import StoreFormat
from agentwatch.store.hashing import EventColumns, Row
from agentwatch.store.schema import EVENTS

# For each table of shared rows: how to find the events that use row ?1.
_FIRST_USE = {
    "strings": "folder = ?1 OR actor IN (SELECT seq FROM actors WHERE program = ?1)",
    "actors": "actor = ?1",
    "kinds": "kind = ?1",
}


class Broken(Exception):
    """The evidence does not hold. `seq` is the first bad record, where one can be named."""

    def __init__(self, problem: str, seq: int | None = None) -> None:
        super().__init__(problem)
        self.seq = seq


class Walk:
    """Goes through the links after seq `start`, whose hash is given, inside a transaction."""

    def __init__(
        self, db: sqlite3.Connection, form: StoreFormat, start: int, start_hash: bytes
    ) -> None:
        self._tables = form.tables
        self._db, self.seq, self.hash = db, start, start_hash
        self.events = 0
        # Most links touch few tables, so each is read once, with one row of look-ahead.
        self._cursors = {
            table: db.execute(f"SELECT * FROM {table} WHERE seq > ? ORDER BY seq", (start,))
            for table in form.tables
            if table != EVENTS
        }
        self._next = {table: cursor.fetchone() for table, cursor in self._cursors.items()}

    def links(self, end: int) -> Iterator[dict[str, list[Row]]]:
        """Check each link up to seq `end` and yield its rows. Then check that no row follows."""
        stored = "SELECT seq, hash FROM links WHERE seq > ? AND seq <= ? ORDER BY seq"
        for last, expected in self._db.execute(stored, (self.seq, end)):
            yield self._check(last, expected)
        if self.seq < end:
            self._check(end, None)
        if beyond := list(self._beyond(end)):
            seq, table = min(beyond)
            noun = "a link" if table == "links" else self._tables[table].noun
            raise Broken(f"record {seq}, {noun}, was inserted after the signed end", seq)

    def _beyond(self, end: int) -> Iterator[tuple[int, str]]:
        for table in (*self._tables, "links"):
            sql = f"SELECT seq FROM {table} WHERE seq > ? ORDER BY seq LIMIT 1"
            yield from ((seq, table) for (seq,) in self._db.execute(sql, (end,)).fetchall())

    def _check(self, last: int, expected: object) -> dict[str, list[Row]]:
        first, last = self.seq + 1, min(last, self.seq + LONGEST_LINK)
        found = self._take(last)
        parts, sound = {}, True
        for table, table_rows in found.items():
            parts[table], marks = _encode(table, table_rows)
            sound = sound and marks == [row[-1] for row in table_rows]
        digest = hashing.link_hash(self.hash, last, parts)
        if not sound or digest != expected:
            raise self._locate(first, last, found)
        self.seq, self.hash = last, digest
        self.events += len(found.get(EVENTS, ()))
        return found

    def _take(self, last: int) -> dict[str, list[Row]]:
        found: dict[str, list[Row]] = {}
        for table, row in self._next.items():
            while row is not None and row[0] <= last:
                found.setdefault(table, []).append(row)
                row = self._next[table] = self._cursors[table].fetchone()
        sql = f"SELECT * FROM {EVENTS} WHERE seq > ? AND seq <= ? ORDER BY seq"
        if events := self._db.execute(sql, (self.seq, last)).fetchall():
            found[EVENTS] = events
        return found

    def _locate(self, first: int, last: int, found: dict[str, list[Row]]) -> Broken:
        """Name the first row of a bad link that is missing, doubled or altered."""
        by_seq: dict[int, list[tuple[str, Row]]] = {}
        for table, table_rows in found.items():
            for row in table_rows:
                by_seq.setdefault(row[0], []).append((table, row))
        for seq in range(first, last + 1):
            there = by_seq.get(seq, [])
            if not there:
                return Broken(f"record {seq} is missing", seq)
            for table, row in there:
                if not is_marked(table, row):
                    return altered(self._db, table, seq, "inserted" if there[1:] else "altered")
            if there[1:]:
                return Broken(f"record {seq} is there twice, so one was inserted", seq)
        return Broken(f"records {first} to {last} do not match their hash", first)


def altered(db: sqlite3.Connection, table: str, seq: int, how: str = "altered") -> Broken:
    problem = f"record {seq}, {schema.newest().tables[table].noun}, was {how}"
    if table in _FIRST_USE:
        sql = f"SELECT seq FROM {EVENTS} WHERE {_FIRST_USE[table]} ORDER BY seq LIMIT 1"
        for (event,) in db.execute(sql, (seq,)).fetchall():
            problem += f"; event {event} is the first to show it"
    return Broken(problem, seq)


def _encode(table: str, table_rows: list[Any]) -> tuple[list[bytes], list[int]]:
    if table != EVENTS:
        encoded = [hashing.encode_row(row[:-1]) for row in table_rows]
        return [part for part, _ in encoded], [mark for _, mark in encoded]
    try:
        return hashing.encode_events(EventColumns(*list(zip(*table_rows, strict=True))[:-1]))
    except (struct.error, TypeError, UnicodeError):  # a value that the writer never stores
        return [], []


def is_marked(table: str, row: Row) -> bool:
    """Whether the row still matches the checksum in its last column."""
    return _encode(table, [row])[1] == [row[-1]]


def carried_digest(
    db: sqlite3.Connection, form: StoreFormat, through: int, where: str = "1"
) -> str:
    """One hash over the rows before a prune's cut that the prune keeps.

    The name of a table that came after format 1 is hashed only if the table has such rows, so a
    digest from before a migration still holds after it.
    """
    digest = sha256()
    bad = []
    for table in form.tables:
        sql = f"SELECT * FROM {table} WHERE seq <= ? AND {where} ORDER BY seq"
        if table in format_1.FORMAT.tables or db.execute(f"{sql} LIMIT 1", (through,)).fetchall():
            digest.update(table.encode())
        for row in db.execute(sql, (through,)):
            if not is_marked(table, row):
                bad.append((row[0], table))
                break
            digest.update(hashing.encode_row(row)[0])
    if bad:
        seq, table = min(bad)
        raise altered(db, table, seq)
    return digest.hexdigest()
