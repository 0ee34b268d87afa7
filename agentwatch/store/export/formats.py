"""Records as lines of JSON, CSV or OCSF, safe to open wherever they end up."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, TextIO

from agentwatch.core.text import inert
from agentwatch.records.call import Call
from agentwatch.records.change import FileChange
from agentwatch.records.event import Event
from agentwatch.records.incident import Incident
from agentwatch.records.run import Run
from agentwatch.records.undo import UndoRecord
from agentwatch.records.values import Fields
from agentwatch.store.progress import Progress, silent
from agentwatch.store.query.reader import AnyRecord, Filters, ListingName, Reader

ExportKind = ListingName | Literal["changes", "undos"]
Exported = AnyRecord | FileChange | UndoRecord

KINDS: tuple[ExportKind, ...] = (
    *("runs", "calls", "events", "incidents"),
    *("changes", "undos", "actions"),
)

_RECORDS_PER_PROGRESS = 1000
_CSV_COLUMNS = {
    "runs": "id name machine user command policy_sha256 engine mode started ended exit_code lost "
    "lost_unknown attached",
    "calls": "uid id run parent tool role args decision reason approver signals policy_sha256 "
    "result_sha256 complete started ended outcome session user",
    "events": "seq time run call call_uid tool pid tid ppid program op verdict rule outcome "
    "prevented count path path_resolved new_path argv address port host errno path_b64 argv_b64 "
    "session user",
    "incidents": "id time run call call_uid tool summary blocked breaches first_seq last_seq "
    "severity state alert repeat_of repeats notes session user",
    "changes": "time run call call_uid tool undo path change undoable new_path type reason "
    "sha256_before sha256_after size_before size_after mode_before mode_after path_b64",
    "undos": "id time run user of call_uid from_call_uid paths forced changes complete",
    "actions": "time action target user why run call call_uid tool",
}
# A spreadsheet takes a cell that starts with one of these, or its full-width form, as a formula.
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")

# ASCII only, so that nothing in a line can act on a terminal.
_encode = json.JSONEncoder(separators=(",", ":")).encode


def records(
    reader: Reader, kinds: Sequence[ExportKind], filters: Filters, progress: Progress = silent
) -> Iterator[Exported]:
    """Each record that matches. An unknown run or call raises now, before anything is written."""
    head = reader.head()
    fixed: Filters = {**filters, "through": head}
    if (run := filters.get("run")) is not None:
        fixed["run"] = reader.find_run(run).id  # "last" must not move on
    if (incident := filters.get("incident")) is not None:
        fixed["incident"] = reader.find_incident(incident).id
    listings = {kind: _listing(reader, kind, fixed) for kind in kinds}

    def each() -> Iterator[Exported]:
        for kind, listing in listings.items():
            for index, record in enumerate(listing):
                if not index % _RECORDS_PER_PROGRESS:
                    progress(f"exporting {kind}", _seq(record) or head, head)
                yield record

    return each()


def _listing(reader: Reader, kind: ExportKind, filters: Filters) -> Iterator[Exported]:
    if kind == "changes":
        return reader.changes(**filters)
    return reader.undos(**filters) if kind == "undos" else reader.listing(kind, **filters)


def _seq(record: Exported) -> int | None:
    if isinstance(record, Event):
        return record.seq
    if isinstance(record, Incident):
        return record.first_seq
    return record.begin_seq if isinstance(record, Run | Call) else None


def write_jsonl(found: Iterable[Exported], out: TextIO) -> None:
    write_lines(({"record": record.kind, **record.to_json()} for record in found), out)


def write_lines(objects: Iterable[Fields], out: TextIO) -> None:
    out.writelines(_encode(item) + "\n" for item in objects)


def write_csv(kind: ExportKind, found: Iterable[Exported], out: TextIO) -> None:
    """One kind of record. Fields with no column go, as JSON, in the last one."""
    columns = _CSV_COLUMNS[kind].split()
    writer = csv.writer(out, quoting=csv.QUOTE_ALL)
    writer.writerow([*columns, "more"])
    for record in found:
        fields = record.to_json()
        cells = [fields.pop(column, None) for column in columns]
        writer.writerow(map(_cell, [*cells, fields or None]))


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        return _encode(value)
    text = inert(value)
    return "'" + text if text.lstrip().startswith(_FORMULA) else text
