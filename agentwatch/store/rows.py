"""Stored rows, other than events, back as fields."""

import json
import sqlite3
import zlib
from collections.abc import Callable
from typing import Any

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
