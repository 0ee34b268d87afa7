"""Records as aligned text. Rows are printed as they come, so a listing may be any length."""

import errno
import os
import shlex
import sys
from collections.abc import Callable, Iterable
from itertools import islice

import click

from agentwatch.core.text import inert
from agentwatch.records import summary
from agentwatch.records.values import Fields, to_json

# Column widths are taken from this many rows at a time, and only grow.
_LOOK_AHEAD = 200
_WIDEST_COLUMN = 40
_WIDEST_DETAIL = 200


def _run(run: Fields) -> tuple[object, ...]:
    state = "running" if run["ended"] is None else f"exit {_text(run['exit_code'])}"
    lost = f", {run['lost']} lost" if run["lost"] else ""
    command = _cut(shlex.join(map(str, run["command"] or ())), _WIDEST_DETAIL)
    started = _second(run["started"])
    return run["id"], run["name"], started, run["user"], run["mode"], state + lost, command


def _call(call: Fields) -> tuple[object, ...]:
    decision = "waiting" if call["pending"] else call["decision"]
    detail = _cut(to_json(call["args"]), _WIDEST_DETAIL)
    if decision != "allow" and call["reason"]:
        detail += f"  ({call['reason']})"
    started = _second(call["started"])
    return started, call["uid"], call["id"], call["tool"], call["role"], decision, detail


def _event(event: Fields) -> tuple[object, ...]:
    detail, result = summary.target(event), event["outcome"]
    if event["count"] > 1:
        detail += f"  x{event['count']}"
    if event["verdict"] == "breach":
        result = "BREACH"
        detail += f"  ({summary.fate(event)}; {event['rule'] or 'no rule'})"
    elif "errno" in event:
        result = errno.errorcode.get(event["errno"], result)
    who = event["call"], event["tool"], event["pid"]
    return event["seq"], event["time"][11:23], *who, event["op"], result, detail


def _incident(incident: Fields) -> tuple[object, ...]:
    when = _second(incident["time"])
    return incident["id"], when, incident["run"], incident["call"], incident["summary"]


_LAYOUTS: dict[str, tuple[str, Callable[[Fields], tuple[object, ...]]]] = {
    "runs": ("RUN NAME STARTED USER MODE STATE COMMAND", _run),
    "calls": ("STARTED UID ID TOOL ROLE DECISION ARGS", _call),
    "events": ("SEQ TIME CALL TOOL PID OP RESULT TARGET", _event),
    "incidents": ("INCIDENT TIME RUN CALL SUMMARY", _incident),
}


class Table:
    def __init__(self, kind: str) -> None:
        heading, self._cells = _LAYOUTS[kind]
        self._heading = heading.split()
        self._widths = [len(title) for title in self._heading[:-1]]
        self._colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")

    def print(self, records: Iterable[Fields]) -> None:
        source = iter(records)
        while page := list(islice(source, _LOOK_AHEAD)):
            rows = [[_text(cell) for cell in self._cells(record)] for record in page]
            for row in rows:
                row[:-1] = (_cut(cell, _WIDEST_COLUMN) for cell in row[:-1])
                self._widths = list(map(max, self._widths, map(len, row)))
            if self._heading:
                self._line(self._heading, bold=True)
                self._heading = []
            for record, row in zip(page, rows, strict=True):
                bad = record.get("verdict") == "breach" or record.get("decision") == "block"
                self._line(row, red=bad)

    def _line(self, cells: list[str], bold: bool = False, red: bool = False) -> None:
        line = "  ".join([*map(str.ljust, cells, self._widths), cells[-1]]).rstrip()
        if self._colour and (bold or red):
            line = click.style(line, bold=True, fg="red" if red else None)
        encoding = sys.stdout.encoding or "utf-8"
        print(line.encode(encoding, "backslashreplace").decode(encoding))


def _text(cell: object) -> str:
    return "-" if cell is None else inert(str(cell))


def _second(moment: str | None) -> str | None:
    return moment and moment[:19] + "Z"


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
