"""Signed statements of where the chain stood, to keep away from the machine."""

import json
import re
from contextlib import closing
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
    """The checkpoints in a file, one JSON object after another."""
    found = []
    try:
        with open(path, encoding="utf-8") as file:
            text = file.read(_LARGEST_FILE + 1)
        if len(text) > _LARGEST_FILE:
            raise ValueError(f"it is over {_LARGEST_FILE >> 20} MiB")
        at = 0
        while start := _NOT_SPACE.search(text, at):
            fields, at = json.JSONDecoder().raw_decode(text, start.start())
            found.append(_from_json(fields))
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
    for name, kind in Checkpoint.__annotations__.items():
        if not isinstance(fields, dict) or type(fields.get(name)) is not kind:
            raise ValueError(f"`{name}` is missing or of the wrong type")
        if kind is int and not 0 <= fields[name] < 1 << 63:
            raise ValueError(f"`{name}` is out of range")
    checkpoint = Checkpoint(*(fields[name] for name in Checkpoint._fields))
    if fields.get("time") not in (None, times.show(checkpoint.time_ns)):
        raise ValueError("`time` and `time_ns` disagree")
    return checkpoint
