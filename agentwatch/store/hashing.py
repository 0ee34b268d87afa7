"""The bytes that are hashed and signed. Writer and verifier share them; they are the format."""

import json
import struct
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple
from zlib import crc32

from agentwatch.store.schema import EVENTS, newest

Row = tuple[Any, ...]

_canonical = json.JSONEncoder(separators=(",", ":"), default=lambda blob: [blob.hex()]).encode
_pack_numbers = struct.Struct("<6q").pack


class EventColumns(NamedTuple):
    """Event rows by column, so that the work on each one happens in C."""

    seq: Sequence[int]
    time: Sequence[int]
    actor: Sequence[int]
    kind: Sequence[int]
    folder: Sequence[int]
    name: Sequence[str]
    repeats: Sequence[int]
    extra: Sequence[str]


def encode_row(row: Row) -> tuple[bytes, int]:
    """The hashed form and the mark of a row that is not an event, given without its mark."""
    encoded = _canonical(row).encode("ascii")
    return encoded, crc32(encoded)


def encode_events(events: EventColumns) -> tuple[list[bytes], list[int]]:
    """The hashed form of these events, and each one's mark. Stored text holds no NUL."""
    seq, time, actor, kind, folder, name, repeats, extra = events
    numbers = list(map(_pack_numbers, seq, time, actor, kind, folder, repeats))
    names = list(map(str.encode, name))
    marks = map(crc32, names, map(crc32, numbers))
    if any(extra):
        marks = map(crc32, map(str.encode, extra), marks)
    return [b"".join(numbers), b"\0".join(names), "\0".join(extra).encode()], list(marks)


def link_hash(previous: bytes, last: int, parts: Mapping[str, Iterable[bytes]]) -> bytes:
    """The chain's next hash, over the encoded rows of each table up to seq `last`.

    A table with no rows adds nothing, so the tables of later formats leave old hashes as they are.
    """
    digest = sha256(previous + last.to_bytes(8, "big", signed=True))
    for table in newest().tables:
        if table in parts:
            pieces = parts[table] if table == EVENTS else [b"\n".join(parts[table])]
            for piece in pieces:
                digest.update(b"%s %d\n" % (table.encode(), len(piece)))
                digest.update(piece)
    return digest.digest()


def genesis(store: str) -> bytes:
    return sha256(statement("store", store)).digest()


def statement(purpose: str, *values: Any) -> bytes:
    """What a signature covers. The purpose keeps one kind from passing for another."""
    return _canonical([f"agentwatch {purpose}", *values]).encode("ascii")
