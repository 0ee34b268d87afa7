"""Recognises a labelled result when it comes back as an argument.

Only hashes are kept, and in SQLite: memory stays bounded. So does the disk, for a run with many
sessions: those that were used longest ago are forgotten, which fails closed.
Text that a model rewords or encodes is not recognised.
"""

import functools
import json
import re
import sqlite3
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2b
from itertools import islice
from typing import NamedTuple

MAX_CHECKED = 1 << 20  # characters of one call's arguments, and hashes tried for them
PASSAGE = 32  # a copied run of whole words is recognised from this length on
SHORTEST = 8  # a result shorter than this counts only as a whole argument
OPENING = 256  # this much of a result's start is recognised wherever it is embedded

MAX_PIECES = 4 << 20  # hashes that are kept for all the sessions of one run

_BATCH = 4096
_WORD = re.compile(r"[\w./~@%+-]+")
_ESCAPED_SPACE = re.compile(r"\\[nrt]")

# The column `run` holds a scope: a run's id, or that and a session's hash.
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS results (
    no INTEGER PRIMARY KEY, run TEXT, label TEXT, source TEXT, head INTEGER, length INTEGER);
CREATE INDEX IF NOT EXISTS results_of_run ON results (run, label);
CREATE TABLE IF NOT EXISTS pieces (
    run TEXT, label TEXT, hash INTEGER, result INTEGER, PRIMARY KEY (run, label, hash)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS heads (
    run TEXT, head INTEGER, length INTEGER, PRIMARY KEY (run, head, length)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS scopes (
    run TEXT, label TEXT, pieces INTEGER, used INTEGER, forgotten INTEGER, PRIMARY KEY (run, label)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS scopes_by_use ON scopes (used) WHERE pieces > 0;
"""
# For the file of an earlier release, which has only `results` and `pieces`.
_CATCH_UP = """
INSERT OR IGNORE INTO heads SELECT run, head, length FROM results;
INSERT OR IGNORE INTO scopes SELECT DISTINCT run, label, 0, 0, 0 FROM results;
PRAGMA user_version = 1;
"""
_OF_RUN = "run >= ?1 AND run < ?1 || '0'"  # its sessions follow a "/", which comes before "0"


class TooLong(Exception):
    """The arguments are beyond what is checked, so they may carry anything."""


class Labelled(NamedTuple):
    """A label that some results of a scope have."""

    scope: str
    label: str
    is_forgotten: bool  # they were dropped to make room, so any argument may carry one


def scope_of(run: str, session: str | None) -> str:
    if session is None:
        return run
    return run + "/" + blake2b(session.encode("utf-8", "surrogatepass"), digest_size=12).hexdigest()


class LabelledResults:
    """The labelled results of each live run, by session. With a path, they outlast this process."""

    def __init__(self, path: str = "") -> None:
        self._lock = threading.Lock()
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.executescript(_SCHEMA)
        if self._db.execute("PRAGMA user_version").fetchone() == (0,):
            self._db.executescript(_CATCH_UP)
        self._labels: dict[str, frozenset[str]] = {}
        self._pieces = Counter[str]()  # of each run's sessions
        for scope, label, pieces in self._db.execute("SELECT run, label, pieces FROM scopes"):
            self._note(scope.partition("/")[0], label, pieces)

    def labels(self, run: str) -> frozenset[str]:
        """Those of all its sessions."""
        return self._labels.get(run, frozenset())

    def of_session(self, run: str, session: str | None) -> list[Labelled]:
        """What was read outside any session may be in every prompt, so it counts in each."""
        sql = "SELECT run, label, forgotten FROM scopes WHERE run IN (?, ?)"
        with self._lock:
            return [Labelled(*row) for row in self._db.execute(sql, (run, scope_of(run, session)))]

    def remember(
        self, run: str, session: str | None, labels: Iterable[str], source: str, result: str
    ) -> None:
        whole = _squeeze(result)
        if not whole:
            return
        scope, opening = scope_of(run, session), whole[:OPENING]
        head = zlib.crc32(opening[:SHORTEST]), len(opening)
        lines = (_squeeze(line) for line in result.splitlines())
        pieces = {opening, *(line for line in lines if len(line) >= SHORTEST)}
        hashes = sorted({_hash(piece) for piece in (*pieces, *_passages(result))})
        with self._lock, self._db as db:
            db.execute("INSERT OR IGNORE INTO heads VALUES (?, ?, ?)", (scope, *head))
            for label in labels:
                no = db.execute(
                    "INSERT INTO results VALUES (NULL, ?, ?, ?, ?, ?)",
                    (scope, label, source, *head),
                ).lastrowid
                added = db.executemany(
                    "INSERT OR IGNORE INTO pieces VALUES (?, ?, ?, ?)",
                    ((scope, label, value, no) for value in hashes),
                ).rowcount
                counted = 0 if session is None else added + 1
                db.execute(
                    "INSERT INTO scopes VALUES (?1, ?2, ?3, ?4, 0) ON CONFLICT (run, label)"
                    " DO UPDATE SET pieces = pieces + ?3, used = ?4",
                    (scope, label, counted, time.time_ns()),
                )
                self._note(run, label, counted)
            self._make_room(run)

    def find(self, among: list[Labelled], texts: list[str]) -> dict[str, str]:
        """For each label that the texts carry, the call whose result they came from."""
        if sum(map(len, texts)) > MAX_CHECKED:
            raise TooLong
        openings = functools.partial(self._openings, {each.scope for each in among})
        candidates = (piece for text in texts for piece in _candidates(text, openings))
        wanted, found, tried = {each.label for each in among}, dict[str, str](), 0
        while len(found) < len(wanted) and (batch := list(islice(candidates, _BATCH))):
            tried += len(batch)
            if tried > MAX_CHECKED:
                raise TooLong
            hashes = json.dumps([_hash(piece) for piece in batch])
            for scope, label, _ in (each for each in among if each.label not in found):
                with self._lock:
                    row = self._db.execute(
                        "SELECT source FROM pieces JOIN results ON no = result"
                        " WHERE pieces.run = ? AND pieces.label = ?"
                        " AND hash IN (SELECT value FROM json_each(?)) LIMIT 1",
                        (scope, label, hashes),
                    ).fetchone()
                if row:
                    found[label] = row[0]
        return found

    def forget(self, run: str) -> None:
        with self._lock, self._db:
            self._pieces.pop(run, None)
            if self._labels.pop(run, None):
                for table in ("pieces", "results", "heads", "scopes"):
                    self._db.execute(f"DELETE FROM {table} WHERE {_OF_RUN}", (run,))

    def _note(self, run: str, label: str, pieces: int) -> None:
        self._labels[run] = self.labels(run) | {label}
        self._pieces[run] += pieces

    def _make_room(self, run: str) -> None:
        db = self._db
        oldest = (
            "SELECT run FROM scopes INDEXED BY scopes_by_use"
            f" WHERE pieces > 0 AND {_OF_RUN} ORDER BY used LIMIT 1"
        )
        while self._pieces[run] > MAX_PIECES and (scope := db.execute(oldest, (run,)).fetchone()):
            (freed,) = db.execute("SELECT sum(pieces) FROM scopes WHERE run = ?", scope).fetchone()
            db.execute("UPDATE scopes SET pieces = 0, forgotten = 1 WHERE run = ?", scope)
            for table in ("pieces", "results", "heads"):
                db.execute(f"DELETE FROM {table} WHERE run = ?", scope)
            self._pieces[run] -= freed

    def _openings(self, scopes: Iterable[str], heads: list[int]) -> dict[int, set[int]]:
        """For each of these heads that a result begins with, the lengths of such openings."""
        sql = (
            "SELECT head, length FROM heads"
            " WHERE run = ? AND head IN (SELECT value FROM json_each(?))"
        )
        found: dict[int, set[int]] = {}
        with self._lock:
            for scope in scopes:
                for head, length in self._db.execute(sql, (scope, json.dumps(list(set(heads))))):
                    found.setdefault(head, set()).add(length)
        return found


def _candidates(text: str, openings: Callable[[list[int]], dict[int, set[int]]]) -> Iterator[bytes]:
    whole = _squeeze(text)
    yield whole
    yield from _passages(text)
    starts = range(len(whole) - SHORTEST + 1)
    for first in starts[::_BATCH]:
        heads = [zlib.crc32(whole[at : at + SHORTEST]) for at in starts[first : first + _BATCH]]
        lengths = openings(heads)
        for start, head in enumerate(heads, first) if lengths else ():
            yield from (whole[start : start + length] for length in lengths.get(head, ()))


def _passages(text: str) -> Iterator[bytes]:
    """From each word on, the fewest whole words that make a passage.

    Whole words, so that two paths in one folder or two URLs on one site do not match.
    """
    spaced = _ESCAPED_SPACE.sub(" ", text)
    words = [word for run in _WORD.findall(spaced) if (word := run.rstrip("."))]
    end = size = 0
    for start, word in enumerate(words):
        while size <= PASSAGE and end < len(words):
            size += len(words[end]) + 1
            end += 1
        if size <= PASSAGE:
            return
        # Only the last word can be long. Cutting it keeps the work linear.
        yield " ".join([*words[start : end - 1], words[end - 1][:OPENING]]).encode()
        size -= len(word) + 1


def _squeeze(text: str) -> bytes:
    return " ".join(text.split()).encode("utf-8", "replace")


def _hash(piece: bytes) -> int:
    return int.from_bytes(blake2b(piece, digest_size=8).digest(), "big", signed=True)
