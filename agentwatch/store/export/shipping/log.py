"""The store as a log: one entry for each thing that happened, in order, never changing."""

import heapq
import socket
from collections.abc import Iterator
from functools import lru_cache

from agentwatch.records import times
from agentwatch.records.values import Fields
from agentwatch.store import chain, rows
from agentwatch.store.evidence.checkpoints import Checkpoint
from agentwatch.store.query.reader import Reader
from agentwatch.store.query.selection import Where, paged

# Each table: its entries' name, and its columns with the time, the run's and the call's number.
_SOURCES = {
    "policies": ("policy", "", "", ""),
    "run_starts": ("run_start", "started", "no", ""),
    "run_reloads": ("run_reload", "time", "run", ""),
    "run_ends": ("run_end", "ended", "no", ""),
    "call_begins": ("call_begin", "started", "run", "no"),
    "approvals": ("approval", "time", "", "call"),
    "call_ends": ("call_end", "ended", "", "no"),
    "checkpoints": ("checkpoint", "time", "", ""),
    "prunes": ("prune", "time", "", ""),
}
_INTERNAL = ("no", "binding", "policy", "fulfils", "call", "run")


class Log:
    """Every entry has `record`, `store`, `seq`, `machine`, `time` and `run`."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.store = reader.store_id()
        head = chain.read_head(reader.db)
        self._key = head.key if head else ""
        self._hostname = socket.gethostname()
        self._machine = lru_cache(256)(self._find_machine)

    def entries(self, after: int, through: int) -> Iterator[Fields]:
        events = (
            self.entry("event", event) for event in self.reader.events(after=after, through=through)
        )
        others = (self.of_table(table, after, through) for table in _SOURCES)
        return heapq.merge(events, *others, key=lambda entry: entry["seq"])

    def of_table(self, table: str, after: int, through: int, where: str = "1") -> Iterator[Fields]:
        db, conditions = self.reader.db, Where()
        conditions.add(where)
        for (seq,) in paged(db, f"SELECT seq FROM {table}", conditions, "seq", (after, through)):
            for row in rows.select(db, table, "seq = ?", seq):
                yield self.entry(_SOURCES[table][0], self._fields(table, row))

    def entry(self, kind: str, fields: Fields) -> Fields:
        machine = self._machine(fields["run"])
        return {"record": kind, "store": self.store, "machine": machine, **fields}

    def _fields(self, table: str, row: Fields) -> Fields:
        _, time, run, call = _SOURCES[table]
        fields = {name: value for name, value in row.items() if name not in (*_INTERNAL, time)}
        run_no = row.get(run)
        if call:
            begin = self._row("call_begins", "no", row[call])
            run_no = begin.get("run")
            fields.update(call=begin.get("id"), call_uid=begin.get("uid"), tool=begin.get("tool"))
        if table == "call_begins":
            fields["parent"] = self._row("call_begins", "no", row["parent"]).get("uid")
            fields["policy_sha256"] = self._row("strings", "seq", row["policy"]).get("value")
        elif table == "call_ends":
            fields["complete"] = bool(row["complete"])
        elif table == "checkpoints":
            point = Checkpoint.from_row(self.store, self._key, row)
            fields = {"seq": row["seq"], "checkpoint": point.to_json()}
        fields["run"] = self._row("run_starts", "no", run_no).get("id")
        fields["time"] = times.show_optional(row.get(time))
        return fields

    def _row(self, table: str, column: str, value: int | None) -> Fields:
        return next(iter(rows.select(self.reader.db, table, f"{column} = ?", value)), {})

    def _find_machine(self, run: str | None) -> str:
        sql = "SELECT machine FROM run_starts WHERE id = ? AND machine IS NOT NULL LIMIT 1"
        return str(next(iter(self.reader.db.execute(sql, (run,)).fetchall()), [self._hostname])[0])


def nanoseconds(entry: Fields) -> int:
    """The entry's time, or 0 for a policy, which has none."""
    return max(0, times.parse(entry["time"])) if entry["time"] else 0
