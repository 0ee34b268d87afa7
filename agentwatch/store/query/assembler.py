"""Records other than events, each put together from the rows that it left."""

import sqlite3
from itertools import islice
from typing import Any

from agentwatch.records import summary, times
from agentwatch.records.call import Call
from agentwatch.records.change import FileChange
from agentwatch.records.incident import Incident, Severity
from agentwatch.records.operator import OperatorAction
from agentwatch.records.run import Run
from agentwatch.records.undo import UndoRecord
from agentwatch.records.values import Fields
from agentwatch.store import rows
from agentwatch.store.query import incidents, inferred_outcome
from agentwatch.store.query.events import Events, optional_bool
from agentwatch.store.query.selection import Selection, Where

# The summary leads with the gravest of an incident's first breaches.
_BREACHES_WEIGHED = 20
_GRAVEST_FIRST = {"ok": 0, "killed": 1, "denied": 2, "failed": 3}
# Columns that only tie rows together.
_INTERNAL = ("seq", "no", "binding", "fulfils", "part")


class Assembler:
    """Each method takes the daemon's number for a run or call; an unknown one gives None."""

    def __init__(self, db: sqlite3.Connection, events: Events) -> None:
        self._db, self._events = db, events

    def run(self, no: int) -> Run | None:
        start = self._row("run_starts", "no", no)
        if not start:
            return None
        end = self._row("run_ends", "no", no)
        gaps = [
            {"time": times.show(row["time"]), "cause": row["cause"]}
            for row in rows.select(self._db, "gap_rows", "run = ? AND call = 0", no)
        ]
        names = ("id", "name", "machine", "user", "command", "cwd", "policy_sha256", "engine")
        run = {name: start.pop(name) for name in (*names, "mode")}
        run.update(
            started=times.show_optional(start.pop("started")),
            ended=times.show_optional(end.pop("ended", None)),
            exit_code=end.pop("exit_code", None),
            # The first release left `lost` empty for a run that had vanished.
            lost_unknown=bool(gaps or (end and end["lost"] is None)),
            gaps=gaps or None,
            lost=end.pop("lost", None) or 0,
            reloads=[
                {"time": times.show_optional(row["time"]), "policy_sha256": row["policy_sha256"]}
                for row in rows.select(self._db, "run_reloads", "run = ?", no)
            ],
            begin_seq=start["seq"],
            end_seq=end.get("seq"),
        )
        stops = rows.select(self._db, "action_rows", "run = ? AND action = 'stop'", no)
        if stop := min(stops, key=lambda row: row["time"], default=None):
            run.update(stopped_by=stop["user"], stop_reason=stop["why"])
        for action in rows.select(self._db, "action_rows", "run = ? AND action = 'detach'", no):
            run["detached_by"] = action["user"]
        return Run.from_json(self._completed(run, start, end))

    def call(self, no: int) -> Call | None:
        begin = self._row("call_begins", "no", no)
        if not begin:
            return None
        approval, end = self._row("approvals", "call", no), self._row("call_ends", "no", no)
        decided = approval or begin
        call = {
            "uid": begin["uid"],
            "id": begin["id"],
            "run": self._value("id", "run_starts", "no", begin["run"]),
            "parent": self._value("uid", "call_begins", "no", begin["parent"]),
            "tool": begin["tool"],
            "role": begin["role"],
            "args": begin["args"],
            "decision": decided["decision"],
            "reason": decided["reason"] if decided["reason"] is not None else begin["reason"],
            "signals": begin["signals"] + end.get("signals", []),
            "policy_sha256": self._value("value", "strings", "seq", begin.pop("policy")),
            "result_sha256": end.get("result_sha256"),
            "complete": optional_bool(end.get("complete")),
            "started": times.show_optional(begin["started"]),
            "ended": times.show_optional(end.get("ended")),
            **{name: begin.get(name, empty()) for name, empty in rows.CALL_DEFAULTS.items()},
            "labels": end.get("labels", []),
            "begin_seq": begin["seq"],
            "end_seq": end.get("seq"),
        }
        if end:
            call["outcome"] = end.get("outcome") or inferred_outcome.infer(
                self._db, begin, call["decision"], end
            )
        if rows.select(self._db, "gap_rows", "run = ? AND call = ?", begin["run"], no):
            call["complete"] = False
        if approval:
            call.update(approver=approval["approver"], decided=times.show(approval["time"]))
        if call["intent"]:
            intent = {name: value for name, value in call["intent"].items() if name != "no"}
            call["intent"] = {**intent, "started": times.show_optional(intent.get("started"))}
        if approval or end:
            call["pending"] = False
        return Call.from_json(self._completed(call, begin, end))

    def incident(self, row: Fields) -> Incident:
        """The incident that a row of `alert_rows` or `incident_rows` opened, as it is now."""
        return self._alert(row) if "alert" in row else self._breached(row)

    def _breached(self, row: Fields) -> Incident:
        selection = Selection(run=row["run"] or None, calls=(row["call"],), breaches=True)
        where = Where()
        where.owner("run", "call", selection)
        count, first, last = self._db.execute(
            "SELECT total(breaches), min(first_breach), max(last_breach) FROM spans"
            f" WHERE breaches > 0 AND {where}",
            where.arguments,
        ).fetchone()
        call = self.call(row["call"]) if row["call"] else None
        breaches = islice(self._events.select(selection), _BREACHES_WEIGHED) if count else ()
        leading = min(
            breaches,
            key=lambda event: _GRAVEST_FIRST.get(event.outcome, len(_GRAVEST_FIRST)),
            default=None,
        )
        seq_without_breaches = call.begin_seq if call else row["seq"]
        name = summary.incident_id(row["run"], row["call"])
        rejected = bool(call and call.blocked and call.approver and not count)
        severity: Severity = "high" if count else "medium"
        return Incident(
            id=name,
            time=times.show(row["time"]),
            run=self._value("id", "run_starts", "no", row["run"]),
            call=call.id if call else None,
            call_uid=call.uid if call else None,
            tool=call.tool if call else None,
            session=call.session if call else None,
            user=call.user if call else None,
            summary=summary.of_incident(call, leading, int(count)),
            blocked=bool(call and call.blocked),
            breaches=int(count),
            first_seq=first or seq_without_breaches,
            last_seq=last or seq_without_breaches,
            severity="low" if rejected or incidents.only_answered(self._db, name) else severity,
            **incidents.handling(self._db, name, row["call"], rejected=rejected),
        )

    def _alert(self, row: Fields) -> Incident:
        name, owner = summary.alert_id(row["no"]), self._owner(row["call"])
        return Incident(
            id=name,
            time=times.show(row["time"]),
            run=self._value("id", "run_starts", "no", row["run"]),
            summary=summary.of_alert(owner["tool"], row["alert"], row["summary"]),
            blocked=False,
            breaches=0,
            evidence=row.get("evidence"),
            **{name: row[name] for name in ("alert", "severity", "first_seq", "last_seq")},
            **owner,
            **self._party(row["call"]),
            **incidents.handling(self._db, name, row["call"]),
        )

    def action(self, row: Fields) -> OperatorAction:
        """From a row of `action_rows`."""
        return OperatorAction.from_json(self._of_run(row) | self._owner(row["call"]))

    def change(self, row: Fields) -> FileChange:
        """From a row of `change_rows`."""
        owner = self._owner(row["call"])
        return FileChange.from_json(self._of_run(row) | owner | {"undoable": bool(row["undoable"])})

    def undo(self, row: Fields) -> UndoRecord:
        """From a row of `undo_rows`."""
        return UndoRecord.from_json(self._of_run(row) | {"complete": bool(row["complete"])})

    def _owner(self, no: int | None) -> Fields:
        sql = "SELECT id, uid, tool FROM call_begins WHERE no = ?"
        call, uid, tool = self._db.execute(sql, (no,)).fetchone() or (None, None, None)
        return {"call": call, "call_uid": uid, "tool": tool}

    def _party(self, no: int) -> Fields:
        begin = self._row("call_begins", "no", no)
        return {name: begin.get(name) for name in ("session", "user")}

    def _of_run(self, row: Fields) -> Fields:
        fields = {name: v for name, v in row.items() if v is not None and name not in _INTERNAL}
        run = self._value("id", "run_starts", "no", row["run"])
        return fields | {"run": run, "time": times.show(row["time"])}

    def _row(self, table: str, column: str, no: int) -> Fields:
        return next(iter(rows.select(self._db, table, f"{column} = ?", no)), {})

    def _value(self, column: str, table: str, key: str, value: int | None) -> Any:
        if not value:
            return None
        row = self._db.execute(f"SELECT {column} FROM {table} WHERE {key} = ?", (value,)).fetchone()
        return row[0] if row else None

    def _completed(self, record: Fields, *stored: Fields) -> Fields:
        """Add the stored fields that the record does not have yet, such as `args_b64`."""
        for fields in stored:
            for name in fields:
                if name not in _INTERNAL:
                    record.setdefault(name, fields[name])
        if record["begin_seq"] <= rows.pruned_through(self._db):
            record["pruned"] = True  # some of its events may be gone
        return record
