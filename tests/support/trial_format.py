"""A made-up next format of the store, which does each thing that a real one may do."""

import time
from contextlib import closing

from agentwatch.core.layout import Layout
from agentwatch.store import chain, database, keys, schema
from agentwatch.store.formats.description import ChainedTable

_BEFORE = schema.newest()

TRIAL = _BEFORE.extended(
    tables={
        "notes": ChainedTable(
            "run INT, call INT, text INT, time INT",
            "a note",
            run="run",
            call="call",
            time="time",
            shared=("text",),
        )
    },
    indexes={"notes_by_run": "notes (run)", "strings_by_value": "strings (value)"},
    views={
        "noted": "SELECT r.id AS run, s.value AS text FROM notes n"
        " LEFT JOIN run_starts r ON r.no = n.run JOIN strings s ON s.seq = n.text",
        "runs": _BEFORE.views["runs"].replace(
            "SELECT s.id,", "SELECT (SELECT count(*) FROM notes WHERE run = s.no) AS notes, s.id,"
        ),
    },
)
WITH_TRIAL = [*schema.FORMATS, TRIAL]


def add_note(layout: Layout, run: int | None, text: str) -> None:
    with closing(database.open_to_write(layout.store)) as db:
        appender = chain.Chain(db, keys.Signer(layout), layout.store)
        with appender.extending():
            appender.add("notes", (run, None, appender.add("strings", (text,)), time.time_ns()))


if __name__ == "__main__":  # the command line of a release that has this format
    from agentwatch.cli.main import main

    schema.FORMATS = WITH_TRIAL
    main()
