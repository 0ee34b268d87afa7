"""Fields as stored rows, and back. Events are packed in another way."""

import json
import sqlite3
import zlib
from collections.abc import Callable, Mapping
from typing import Any

from agentwatch.records import values
from agentwatch.records.values import Fields
from agentwatch.store import schema

# A call's fields that are not stored when they are empty.
CALL_DEFAULTS: dict[str, Callable[[], Any]] = {
    "approver": lambda: None,
    "pid": lambda: None,
    "grants": list,
    "taints": list,
    "refuses": list,
    "source": lambda: None,
    "origin": lambda: "agent",
    "intent": lambda: None,
    "pending": bool,
}

JSON_COLUMNS = frozenset({"command", "args", "signals"})


def select(db: sqlite3.Connection, table: str, where: str, *arguments: Any) -> list[Fields]:
    """The table's rows that match, with JSON decoded and `more` spread out."""
    names = ("seq", *schema.newest().tables[table].columns)
    found = []
    for row in db.execute(f"SELECT * FROM {table} WHERE {where}", arguments).fetchall():
        fields = dict(zip(names, row, strict=False))
        for name in JSON_COLUMNS.intersection(fields):
            fields[name] = json.loads(fields[name])
        more = fields.pop("more", None)
        found.append({**json.loads(more), **fields} if more else fields)
    return found


def binding(db: sqlite3.Connection, seq: int) -> Any:
    """A bound policy as it was stored, for `Bound.from_json`."""
    row = db.execute("SELECT deflated FROM bindings WHERE seq = ?", (seq,)).fetchone()
    return json.loads(zlib.decompress(row[0])) if row else None


def pruned_through(db: sqlite3.Connection) -> int:
    """The seq up to which `prune` has removed what was no longer needed, or 0."""
    sql = "SELECT through FROM prunes WHERE NOT extract ORDER BY seq DESC LIMIT 1"
    found = db.execute(sql).fetchall()
    return int(found[0][0]) if found else 0


def from_fields(columns: Mapping[str, str], fields: Fields) -> tuple[Any, ...]:
    """The fields in the table's columns. Whatever fits none goes into `more`."""
    rest = values.with_exact(fields)
    row: list[Any] = []
    for column, kind in columns.items():
        value = rest.pop(column, None)
        if column == "more":
            more = {name: v for name, v in rest.items() if v or type(v) is int}
            value = values.to_json(more) if more else None
        elif column in JSON_COLUMNS:
            value = "[]" if value == [] else values.to_json(value)  # most calls have no signals
        elif kind == "INT" and values.fits_integer(value):
            value = int(value)
        elif value is not None and (kind == "INT" or not isinstance(value, str)):
            rest[column + "_given"] = values.to_json(value)
            value = None if kind == "INT" else values.to_json(value)
        row.append(value)
    return tuple(row)
