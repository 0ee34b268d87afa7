"""How far each destination has got. It is kept beside the store, which holds evidence only."""

import fcntl
import glob
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.records.values import Fields


@dataclass
class Cursor:
    store: str
    name: str
    seq: int = 0  # all up to here is acknowledged
    sending: int | None = None  # the end of a request whose fate is not known
    state: Fields = field(default_factory=dict)
    has_taken: bool = False  # so a refusal need not mean that the URL is wrong
    errors: int = 0  # of the server's own, which may yet be some record's doing


def folder(layout: Layout) -> str:
    return layout.root + "/ship"


@contextmanager
def claimed(layout: Layout, identity: str, name: str) -> Iterator[str]:
    """The path of a destination's cursor, which no other `ship` uses meanwhile."""
    os.makedirs(folder(layout), mode=0o700, exist_ok=True)
    with open(f"{folder(layout)}/{identity}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AgentwatchError(f"another `agentwatch ship` is sending to {name}") from None
        yield f"{folder(layout)}/{identity}.json"


def load(path: str) -> Cursor | None:
    try:
        with open(path, encoding="ascii") as file:
            cursor = Cursor(**json.load(file))
        if type(cursor.seq) is not int or not isinstance(cursor.sending, int | None):
            raise ValueError
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        raise AgentwatchError(f"{path} is damaged; remove it to ship from the start") from None
    return cursor


def save(path: str, cursor: Cursor) -> None:
    with open(path + ".new", "w", encoding="ascii") as file:
        json.dump(asdict(cursor), file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(path + ".new", path)


def slowest(layout: Layout, store: str) -> tuple[str, Cursor] | None:
    """The path and cursor of the destination that is furthest behind."""
    paths = glob.glob(glob.escape(folder(layout)) + "/*.json")
    found = [(path, cursor) for path in paths if (cursor := load(path)) and cursor.store == store]
    return min(found, key=lambda item: item[1].seq, default=None)
