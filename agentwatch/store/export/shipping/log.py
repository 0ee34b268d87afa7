"""The store as a log: one entry for each thing that happened, in order, never changing."""

import heapq
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from agentwatch.core.party import Party
from agentwatch.records import summary, times
from agentwatch.records.event import Event
from agentwatch.records.values import Fields
from agentwatch.store import chain, rows
from agentwatch.store.evidence.checkpoints import Checkpoint
from agentwatch.store.query.reader import Reader
from agentwatch.store.query.selection import Where, paged


class _LoggedTable(NamedTuple):
    """The name of a table's entries, and which columns hold the time, the run and the call."""

    kind: str
    time: str = ""
    run: str = ""
    call: str = ""


_SOURCES = {
    "policies": _LoggedTable("policy"),
    "run_starts": _LoggedTable("run_start", "started", run="no"),
    "run_reloads": _LoggedTable("run_reload", "time", run="run"),
    "run_ends": _LoggedTable("run_end", "ended", run="no"),
    "call_begins": _LoggedTable("call_begin", "started", run="run", call="no"),
    "approvals": _LoggedTable("approval", "time", call="call"),
    "call_ends": _LoggedTable("call_end", "ended", call="no"),
    "change_rows": _LoggedTable("change", "time", run="run", call="call"),
    "gap_rows": _LoggedTable("gap", "time", run="run", call="call"),
    "undo_rows": _LoggedTable("undo", "time", run="run"),
    "flow_rows": _LoggedTable("flow", "time", run="run", call="call"),
    "alert_rows": _LoggedTable("alert", "time", run="run", call="call"),
    "incident_steps": _LoggedTable("incident_step", "time", run="run", call="call"),
    "action_rows": _LoggedTable("action", "time", run="run", call="call"),
    "wait_rows": _LoggedTable("wait", "time", run="run", call="call"),
    "checkpoints": _LoggedTable("checkpoint", "time"),
    "prunes": _LoggedTable("prune", "time"),
}
_INTERNAL = ("no", "binding", "policy", "fulfils", "call", "run", "part")
_BY_OPERATORS = ("action", "incident_step")  # their `user` is the operator
_RUNS_CACHED = 256


@dataclass(slots=True)
class LogEntry:
    """An event, or one row of another table, such as the beginning or the end of a call."""

    kind: str
    store: str
    machine: str
    seq: int
    time: str | None  # a policy has none
    run: str | None
    call: str | None
    call_uid: str | None
    tool: str | None
    body: Event | Fields  # a row's fields differ from table to table, and are only passed on
    blocked: bool = False
    pending: bool = False

    @property
    def nanoseconds(self) -> int:
        return max(0, times.parse(self.time)) if self.time else 0

    @property
    def party(self) -> Fields:
        """The session and the user of its call, where that has them."""
        body = self.body.to_json() if isinstance(self.body, Event) else self.body
        names = ("session",) if self.kind in _BY_OPERATORS else Party._fields
        return {name: body[name] for name in names if self.call_uid and body.get(name)}

    def to_json(self) -> Fields:
        body = self.body.to_json() if isinstance(self.body, Event) else self.body
        return {"record": self.kind, "store": self.store, "machine": self.machine, **body}


class Log:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.store = reader.store_id()
        head = chain.read_head(reader.db)
        self._key = head.key if head else ""
        self._hostname = socket.gethostname()
        self._machine = lru_cache(_RUNS_CACHED)(self._find_machine)

    def entries(self, after: int, through: int) -> Iterator[LogEntry]:
        events = map(self.of_event, self.reader.events(after=after, through=through))
        others = (self.of_table(table, after, through) for table in _SOURCES)
        return heapq.merge(events, *others, key=lambda entry: entry.seq)

    def of_table(
        self, table: str, after: int, through: int, where: str = "1"
    ) -> Iterator[LogEntry]:
        db, conditions = self.reader.db, Where()
        conditions.add(where)
        for (seq,) in paged(db, f"SELECT seq FROM {table}", conditions, "seq", (after, through)):
            for row in rows.select(db, table, "seq = ?", seq):
                yield self._of_row(table, row)

    def of_event(self, event: Event) -> LogEntry:
        source = (event.kind, self.store, self._machine(event.run))
        owner = (event.run, event.call, event.call_uid, event.tool)
        return LogEntry(*source, event.seq, event.time, *owner, event)

    def _of_row(self, table: str, row: Fields) -> LogEntry:
        fields = self._fields(table, row)
        return LogEntry(
            kind=_SOURCES[table].kind,
            store=self.store,
            machine=self._machine(fields["run"]),
            seq=fields["seq"],
            time=fields["time"],
            run=fields["run"],
            call=fields.get("call"),
            call_uid=fields.get("call_uid"),
            tool=fields.get("tool"),
            body=fields,
            blocked=fields.get("decision") == "block",
            pending=bool(fields.get("pending")),
        )

    def _fields(self, table: str, row: Fields) -> Fields:
        _, time, run, call = _SOURCES[table]
        fields = {name: value for name, value in row.items() if name not in (*_INTERNAL, time)}
        run_no = row.get(run)
        if call:
            begin = self._row("call_begins", "no", row[call])
            run_no = run_no or begin.get("run")
            fields.update(call=begin.get("id"), call_uid=begin.get("uid"), tool=begin.get("tool"))
            fields = {name: begin[name] for name in begin.keys() & Party._fields} | fields
        if table == "call_begins":
            fields["parent"] = self._row("call_begins", "no", row["parent"]).get("uid")
            fields["policy_sha256"] = self._row("strings", "seq", row["policy"]).get("value")
        elif table in ("call_ends", "undo_rows"):
            has_gap = table == "call_ends" and self._has_gap(row["seq"], run_no, row["no"])
            fields["complete"] = bool(row["complete"]) and not has_gap
        elif table == "run_ends":
            fields["lost_unknown"] = row["lost"] is None or self._has_gap(row["seq"], run_no, 0)
        elif table == "change_rows":
            fields["undoable"] = bool(row["undoable"])
        elif table == "alert_rows":
            fields["incident"] = summary.alert_id(row["no"])
        elif table == "flow_rows":
            fields |= {name: times.show_optional(row[name]) for name in ("first", "last_sent")}
            fields["inbound"] = bool(row["inbound"])
        elif table == "wait_rows":
            fields["deadline"] = times.show(row["deadline"])
        elif table == "checkpoints":
            point = Checkpoint.from_row(self.store, self._key, row)
            fields = {"seq": row["seq"], "checkpoint": point.to_json()}
        fields["run"] = self._row("run_starts", "no", run_no).get("id")
        fields["time"] = times.show_optional(row.get(time))
        return fields

    def _has_gap(self, before: int, run: int | None, call: int) -> bool:
        where = "run = ? AND call = ? AND seq < ?"
        return bool(rows.select(self.reader.db, "gap_rows", where, run, call, before))

    def _row(self, table: str, column: str, value: int | None) -> Fields:
        return next(iter(rows.select(self.reader.db, table, f"{column} = ?", value)), {})

    def _find_machine(self, run: str | None) -> str:
        sql = "SELECT machine FROM run_starts WHERE id = ? AND machine IS NOT NULL LIMIT 1"
        return str(next(iter(self.reader.db.execute(sql, (run,)).fetchall()), [self._hostname])[0])
