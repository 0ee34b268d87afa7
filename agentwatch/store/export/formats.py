"""Records as lines of JSON, CSV or OCSF, safe to open wherever they end up."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TextIO

from agentwatch.core.text import inert
from agentwatch.records.values import Fields
from agentwatch.store.progress import Progress, silent
from agentwatch.store.query.reader import Reader

KINDS = ("runs", "calls", "events", "incidents")

_CSV_COLUMNS = {
    "runs": "id name machine user command policy_sha256 engine mode started ended exit_code lost",
    "calls": "uid id run parent tool role args decision reason approver signals policy_sha256 "
    "result_sha256 complete started ended",
    "events": "seq time run call call_uid tool pid tid ppid program op verdict rule outcome "
    "prevented count path path_resolved new_path argv address port host errno path_b64 argv_b64",
    "incidents": "id time run call call_uid tool summary blocked breaches first_seq last_seq",
}
# A spreadsheet takes a cell that starts with one of these, or its full-width form, as a formula.
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")

# ASCII only, so that nothing in a line can act on a terminal.
_encode = json.JSONEncoder(separators=(",", ":")).encode


def records(
    reader: Reader, kinds: Sequence[str], filters: Mapping[str, Any], progress: Progress = silent
) -> Iterator[tuple[str, Fields]]:
    """Each record that matches, after the name of its kind in the singular."""
    head = reader.head()
    if filters.get("run") is not None:
        filters = {**filters, "run": reader.find_run(filters["run"])["id"]}
    listings = {kind: getattr(reader, kind)(**filters, through=head) for kind in kinds}

    def each() -> Iterator[tuple[str, Fields]]:
        for kind, listing in listings.items():
            for index, record in enumerate(listing):
                if not index % 1000:
                    progress(
                        f"exporting {kind}", record.get("seq", record.get("begin_seq", 0)), head
                    )
                yield kind[:-1], record

    return each()


def write_lines(objects: Iterable[Fields], out: TextIO) -> None:
    out.writelines(_encode(item) + "\n" for item in objects)


def write_csv(kind: str, found: Iterable[Fields], out: TextIO) -> None:
    """One kind of record. Fields with no column go, as JSON, in the last one."""
    columns = _CSV_COLUMNS[kind].split()
    writer = csv.writer(out, quoting=csv.QUOTE_ALL)
    writer.writerow([*columns, "more"])
    for record in found:
        cells = [record.pop(column, None) for column in columns]
        writer.writerow(map(_cell, [*cells, record or None]))


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        return _encode(value)
    text = inert(value)
    return "'" + text if text.lstrip().startswith(_FORMULA) else text
