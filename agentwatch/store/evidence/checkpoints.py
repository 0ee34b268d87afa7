"""Signed statements of where the chain stood, to keep away from the machine."""

import json
import math
import re
from contextlib import closing
from decimal import Decimal
from typing import NamedTuple

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.records import times
from agentwatch.records.values import Fields
from agentwatch.store import database, hashing, keys, rows
from agentwatch.store.chain import Chain

_LARGEST_FILE = 64 << 20
_NOT_SPACE = re.compile(r"\S")


class Checkpoint(NamedTuple):
    store: str
    seq: int
    hash: str
    time_ns: int
    key: str
    signature: str

    @classmethod
    def from_row(cls, store: str, key: str, row: Fields) -> "Checkpoint":
        return cls(store, row["through"], row["hash"], row["time"], key, row["signature"])

    def is_signed_by(self, public: str) -> bool:
        statement = hashing.statement("checkpoint", self.store, self.seq, self.hash, self.time_ns)
        return self.key == public and keys.is_signed(public, statement, self.signature)

    def to_json(self) -> Fields:
        return {**self._asdict(), "time": times.show(self.time_ns)}


def take(layout: Layout) -> Checkpoint:
    """Sign the chain as it stands. The store notes it, so it can be checked after a prune."""
    database.open_to_read(layout.store).close()  # fails if there is no store, and makes none
    with database.explained(layout.store), closing(database.open_to_write(layout.store)) as db:
        chain = Chain(db, keys.Signer(layout), layout.store)
        with chain.extending():
            newest = rows.select(db, "checkpoints", "seq = ? AND kept", chain.seq)
            (row,) = newest or rows.select(
                db, "checkpoints", "seq = ?", chain.checkpoint(kept=True)
            )
        database.flush(layout.store)  # or a power cut would look like a cut-off end
        return Checkpoint.from_row(chain.head.store, chain.head.key, row)


def read(path: str) -> list[Checkpoint]:
    """The checkpoints in a file, one JSON object after another, or in an array."""
    found: list[Checkpoint] = []
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise ValueError(f"it is over {_LARGEST_FILE >> 20} MiB")
        text, at = data.decode(json.detect_encoding(data)), 0
        while start := _NOT_SPACE.search(text, at):
            fields, at = json.JSONDecoder().raw_decode(text, start.start())
            found += map(_from_json, fields if isinstance(fields, list) else [fields])
        if not found:
            raise ValueError("it is empty")
    except OSError as error:
        raise AgentwatchError(f"cannot read the checkpoint {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise AgentwatchError(
            f"{path} is not what `agentwatch checkpoint` prints: {error}"
        ) from None
    return found


def _from_json(fields: object) -> Checkpoint:
    if not isinstance(fields, dict):
        raise ValueError("it holds something other than JSON objects")
    fields = fields.get("checkpoint", fields)  # as `ship` sends it
    stated = fields.get("time_ns") if isinstance(fields, dict) else None
    if isinstance(stated, float) and stated.is_integer():  # as 1.7985434161234568e+18
        fields["time_ns"] = int(stated)
    for name, kind in Checkpoint.__annotations__.items():
        if not isinstance(fields, dict) or type(fields.get(name)) is not kind:
            raise ValueError(f"`{name}` is missing or of the wrong type")
        if kind is int and not 0 <= fields[name] < 1 << 63:
            raise ValueError(f"`{name}` is out of range")
    checkpoint = _unrounded(Checkpoint(*(fields[name] for name in Checkpoint._fields)))
    if fields.get("time") not in (None, times.show(checkpoint.time_ns)):
        raise ValueError("`time` and `time_ns` disagree")
    return checkpoint


def _unrounded(checkpoint: Checkpoint) -> Checkpoint:
    """jq 1.6 and JavaScript hold numbers as floats, and so lose the last digits of `time_ns`.

    The signature tells which of the times that round alike is the true one.
    """
    rounded = float(checkpoint.time_ns)
    if checkpoint.time_ns not in (int(rounded), int(Decimal(repr(rounded)))):
        return checkpoint
    reach = int(math.ulp(rounded)) // 2
    near = range(max(int(rounded) - reach, 0), int(rounded) + reach + 1)
    others = (checkpoint._replace(time_ns=time_ns) for time_ns in (checkpoint.time_ns, *near))
    return next((each for each in others if each.is_signed_by(each.key)), checkpoint)
