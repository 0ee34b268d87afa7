"""Everything that the record says of one row."""

import json
from itertools import islice

from rich.console import Group
from rich.table import Table
from rich.text import Text

from agentwatch.analysis import sections
from agentwatch.analysis.activity import Activity
from agentwatch.analysis.grant_use import Grants
from agentwatch.core.text import inert
from agentwatch.records import outcomes, quoting
from agentwatch.records.base import Record
from agentwatch.records.call import Call
from agentwatch.records.run import Run
from agentwatch.records.waiting import WaitingAction
from agentwatch.store.query.reader import Reader
from agentwatch.ui import incident_lines, words
from agentwatch.ui.report import terminal

_INTERNAL = ("begin_seq", "end_seq")
_TOLD = ("result", "result_cut", "notice")  # a call's report has them
_ARGUMENTS, _LONGEST = 50, 20_000  # how many an approver is shown, and how much of each
_LONGEST_FIELD = 8192
_WIDEST_NAME = 24


def table(pairs: list[tuple[str, str]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", overflow="fold", max_width=_WIDEST_NAME)
    grid.add_column(overflow="fold")
    for name, text in pairs:
        grid.add_row(Text(name), Text(text))
    return grid


def fields(record: Record) -> Table:
    return table(
        [
            (inert(name), _shown(item))
            for name, item in record.to_json().items()
            if item not in (None, [], "") and name not in _INTERNAL + _TOLD
        ]
    )


def _shown(item: object) -> str:
    return quoting.clipped(item, _LONGEST_FIELD) if isinstance(item, str) else quoting.value(item)


def call(reader: Reader, record: Call, activity: Activity, run: Run | None) -> Group:
    """The call's part of the report, as far as the screen has seen it, and then its record."""
    usage = Grants(reader, run).of_call(record)
    section = sections.build(record, activity, usage, run)
    # Only the report reads every event, so only it can say that a grant went unused.
    rows = terminal.section_rows(section, run.cwd if run else None)
    return Group(terminal.grid(row for row in rows if row[0] != "unused"), Text(), fields(record))


def incident(reader: Reader, name: str) -> Table:
    """As it is now, which a row of the stream may not know."""
    return table(list(incident_lines.details(reader, reader.find_incident(name))))


def action(asked: WaitingAction) -> Table:
    """For an approver. Its paths are whole, and each has a line to itself."""
    pairs = [
        ("action", asked.op),
        ("path", quoting.path(asked.path)),
        ("new path", asked.new_path and quoting.path(asked.new_path)),
        ("program", asked.program and quoting.path(asked.program)),
        ("asked by", asked.asker),
        ("run", asked.run),
        (
            "waiting",
            f"{outcomes.counted(asked.waiting, 'task')}, until {words.moment(asked.deadline)}",
        ),
    ]
    if asked.op == "mkdir":
        pairs.append(("note", "for a call or the run, it allows all in the new folder too"))
    return table([(name, text) for name, text in pairs if text])


def request(call: Call) -> Table:
    """For an approver. The end of a long argument may be what matters, so a cut is said first."""
    args = call.args if isinstance(call.args, dict) else {"args": call.args}
    texts = {name: json.dumps(item, ensure_ascii=False) for name, item in args.items()}
    shown = dict(islice(texts.items(), _ARGUMENTS))
    hidden = sum(map(len, texts.values())) - sum(len(text[:_LONGEST]) for text in shown.values())
    warning = f"{hidden:,} characters are not shown; see `agentwatch calls --json`"
    return table(
        [
            *([("WARNING", warning)] if hidden else []),
            ("call", words.caller(call)),
            ("run", call.run or "none"),
            *(("signal", words.signal_text(signal)) for signal in call.signals),
            *(
                (f"args.{quoting.clipped(n)}", quoting.clipped(t, _LONGEST))
                for n, t in shown.items()
            ),
        ]
    )
