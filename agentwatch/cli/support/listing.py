"""Records as aligned text. Rows are printed as they come, so a listing may be any length."""

import os
import shlex
import sys
from collections.abc import Iterable
from itertools import islice

import click

from agentwatch.core.text import inert
from agentwatch.records import outcomes, quoting, summary, times
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.incident import Incident
from agentwatch.records.operator import OperatorAction
from agentwatch.records.run import Run
from agentwatch.records.values import to_json
from agentwatch.store.query.reader import AnyRecord, ListingName

# Column widths are taken from this many rows at a time, and only grow.
_LOOK_AHEAD = 200
_WIDEST_COLUMN = 40
_WIDEST_DETAIL = 200
_HASH_DIGITS = 12


def _run(run: Run) -> tuple[object, ...]:
    state = outcomes.run_state(run)
    lost = f", {loss}" if (loss := outcomes.loss(run)) else ""
    command = _cut(shlex.join(map(str, run.command or ())), _WIDEST_DETAIL)
    started = _second(run.started)
    return run.id, run.name, started, run.user, run.mode, state + lost, command


def _call(call: Call) -> tuple[object, ...]:
    decision = "waiting" if call.pending else call.decision
    detail = _cut(to_json(call.args), _WIDEST_DETAIL)
    if whose := quoting.party(call.session, call.user):
        detail += f"  ({whose})"
    if decision != "allow" and call.reason:
        detail += f"  ({call.reason})"
    detail += "  (events may be missing)" if call.complete is False else ""
    started = _second(call.started)
    return started, call.uid, call.id, call.tool, call.role, decision, call.outcome, detail


def _event(event: Event) -> tuple[object, ...]:
    detail = outcomes.short_target(event)
    if event.count > 1:
        detail += f"  x{event.count}"
    notes = [outcomes.fate(event).short, event.rule or "no rule"] if event.is_breach else []
    if said := "; ".join(
        filter(None, (*notes, outcomes.secret_use(event), outcomes.answer(event)))
    ):
        detail += f"  ({said})"
    clock = times.clock(event.time, precise=True)
    who = event.call, event.tool, event.pid
    return event.seq, clock, *who, event.op, outcomes.short_result(event), detail


def _incident(incident: Incident) -> tuple[object, ...]:
    when = _second(incident.time)
    standing = incident.severity, incident.state
    return incident.id, when, *standing, incident.run, incident.call, summary.with_repeats(incident)


def _action(action: OperatorAction) -> tuple[object, ...]:
    target = action.target[:_HASH_DIGITS] if action.action == "reload" else action.target
    return _second(action.time), action.user, action.action, target, action.run, action.why


def _cells(record: AnyRecord) -> tuple[object, ...]:
    if isinstance(record, Event):
        return _event(record)
    if isinstance(record, Call):
        return _call(record)
    if isinstance(record, OperatorAction):
        return _action(record)
    return _run(record) if isinstance(record, Run) else _incident(record)


def _is_alarming(record: AnyRecord) -> bool:
    if isinstance(record, Event):
        return record.is_breach
    if isinstance(record, Incident):
        return (record.state, record.severity) == ("open", "high")
    return isinstance(record, Call) and record.blocked


_HEADINGS: dict[ListingName, str] = {
    "runs": "RUN NAME STARTED USER MODE STATE COMMAND",
    "calls": "STARTED UID ID TOOL ROLE DECISION OUTCOME ARGS",
    "events": "SEQ TIME CALL TOOL PID OP RESULT TARGET",
    "incidents": "INCIDENT TIME SEVERITY STATE RUN CALL SUMMARY",
    "actions": "TIME USER ACTION TARGET RUN WHY",
}


class Table:
    def __init__(self, kind: ListingName) -> None:
        self._heading = _HEADINGS[kind].split()
        self._widths = [len(title) for title in self._heading[:-1]]
        self._colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")

    def print(self, records: Iterable[AnyRecord]) -> None:
        source = iter(records)
        while page := list(islice(source, _LOOK_AHEAD)):
            rows = [[_text(cell) for cell in _cells(record)] for record in page]
            for row in rows:
                row[:-1] = (_cut(cell, _WIDEST_COLUMN) for cell in row[:-1])
                self._widths = list(map(max, self._widths, map(len, row)))
            if self._heading:
                self._line(self._heading, bold=True)
                self._heading = []
            for record, row in zip(page, rows, strict=True):
                self._line(row, red=_is_alarming(record))

    def _line(self, cells: list[str], bold: bool = False, red: bool = False) -> None:
        line = "  ".join([*map(str.ljust, cells, self._widths), cells[-1]]).rstrip()
        if self._colour and (bold or red):
            line = click.style(line, bold=True, fg="red" if red else None)
        encoding = sys.stdout.encoding or "utf-8"
        print(line.encode(encoding, "backslashreplace").decode(encoding))


def _text(cell: object) -> str:
    return "-" if cell is None else inert(str(cell))


def _second(moment: str | None) -> str | None:
    return moment and times.to_the_second(moment)


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
