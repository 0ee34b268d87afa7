"""Recognises a labelled result when it comes back as an argument.

Only hashes are kept, and in SQLite: memory stays bounded without a result ever being forgotten.
Text that a model rewords or encodes is not recognised.
"""

import json
import re
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import islice

MAX_CHECKED = 1 << 20  # characters of one call's arguments, and hashes tried for them
PASSAGE = 32  # a copied run of whole words is recognised from this length on
SHORTEST = 8  # a result shorter than this counts only as a whole argument
OPENING = 256  # this much of a result's start is recognised wherever it is embedded

_BATCH = 4096
_WORD = re.compile(r"[\w./~@%+-]+")
_ESCAPED_SPACE = re.compile(r"\\[nrt]")

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS results (
    no INTEGER PRIMARY KEY, run TEXT, label TEXT, source TEXT, head INTEGER, length INTEGER);
CREATE INDEX IF NOT EXISTS results_of_run ON results (run, label);
CREATE TABLE IF NOT EXISTS pieces (
    run TEXT, label TEXT, hash INTEGER, result INTEGER, PRIMARY KEY (run, label, hash)
) WITHOUT ROWID;
"""


class TooLong(Exception):
    """The arguments are beyond what is checked, so they may carry anything."""


class LabelledResults:
    """The labelled results of each live run. With a path, they outlast this process."""

    def __init__(self, path: str = "") -> None:
        self._lock = threading.Lock()
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self._labels: dict[str, frozenset[str]] = {}
        for run, label in self._db.execute("SELECT DISTINCT run, label FROM results"):
            self._labels[run] = self.labels(run) | {label}

    def labels(self, run: str) -> frozenset[str]:
        return self._labels.get(run, frozenset())

    def remember(self, run: str, labels: Iterable[str], source: str, result: str) -> None:
        whole = _squeeze(result)
        if not whole:
            return
        opening = whole[:OPENING]
        lines = (_squeeze(line) for line in result.splitlines())
        pieces = {opening, *(line for line in lines if len(line) >= SHORTEST)}
        hashes = sorted({_hash(piece) for piece in (*pieces, *_passages(result))})
        with self._lock, self._db:
            for label in labels:
                no = self._db.execute(
                    "INSERT INTO results VALUES (NULL, ?, ?, ?, ?, ?)",
                    (run, label, source, zlib.crc32(opening[:SHORTEST]), len(opening)),
                ).lastrowid
                self._db.executemany(
                    "INSERT OR IGNORE INTO pieces VALUES (?, ?, ?, ?)",
                    ((run, label, value, no) for value in hashes),
                )
                self._labels[run] = self.labels(run) | {label}

    def find(self, run: str, texts: list[str]) -> dict[str, str]:
        """For each label that the texts carry, the call whose result they came from."""
        if sum(map(len, texts)) > MAX_CHECKED:
            raise TooLong
        heads: dict[int, list[int]] = {}
        with self._lock:
            for head, length in self._db.execute(
                "SELECT DISTINCT head, length FROM results WHERE run = ?", (run,)
            ):
                heads.setdefault(head, []).append(length)
        candidates = (piece for text in texts for piece in _candidates(text, heads))
        wanted, found, tried = self.labels(run), dict[str, str](), 0
        while len(found) < len(wanted) and (batch := list(islice(candidates, _BATCH))):
            tried += len(batch)
            if tried > MAX_CHECKED:
                raise TooLong
            hashes = json.dumps([_hash(piece) for piece in batch])
            for label in wanted - found.keys():
                with self._lock:
                    row = self._db.execute(
                        "SELECT source FROM pieces JOIN results ON no = result"
                        " WHERE pieces.run = ? AND pieces.label = ?"
                        " AND hash IN (SELECT value FROM json_each(?)) LIMIT 1",
                        (run, label, hashes),
                    ).fetchone()
                if row:
                    found[label] = row[0]
        return found

    def forget(self, run: str) -> None:
        with self._lock, self._db:
            if self._labels.pop(run, None):
                self._db.execute("DELETE FROM pieces WHERE run = ?", (run,))
                self._db.execute("DELETE FROM results WHERE run = ?", (run,))


def _candidates(text: str, heads: dict[int, list[int]]) -> Iterator[bytes]:
    whole = _squeeze(text)
    yield whole
    yield from _passages(text)
    for start in range(len(whole) - SHORTEST + 1):
        for length in heads.get(zlib.crc32(whole[start : start + SHORTEST]), ()):
            yield whole[start : start + length]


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
