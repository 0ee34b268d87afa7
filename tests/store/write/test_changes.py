"""Changes and undos in the chain, and on their way out of it."""

import csv

import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.store.export.shipping.log import Log
from agentwatch.store.query.reader import Reader
from tests.support import records as r
from tests.support.stores import cli, lines, sql, verified


def test_an_undo_is_stored_once_and_beside_a_daemon(layout, writer, reader):
    r.write_run(writer)
    r.add_undo(layout)
    r.add_undo(layout)
    r.write_run(writer, 2)
    (undo,), (change,) = reader.undos(), reader.changes(run="job1")
    assert (undo.run, undo.user, undo.forced, undo.changes) == ("run0001", "ann", True, 1)
    assert (change.to_json()["undo"], change.sha256_after) == (undo.id, "12" * 32)
    assert sql(layout.store, "SELECT id, run, complete FROM undos") == [(undo.id, "run0001", 1)]
    assert [*reader.undos(run="job2"), *reader.changes(call="call_1")] == []
    assert verified(layout).events == 18
    with pytest.raises(AgentwatchError, match="there is no run"):
        r.add_undo(layout, 7)


def test_they_are_exported_and_shipped(layout, writer, command):
    r.write_run(writer)
    gone = {"time": r.START, "path": "/a", "change": "deleted", "undoable": False}
    made = [("changes", {"run": 1, "call": no, "part": 9, "changes": [gone]}) for no in (0, 2)]
    writer.append(made, [], {})
    r.add_undo(layout)

    def export(*options):
        return command("--state-dir", layout.root, "export", *options)

    with Reader(layout) as reader:
        shipped = [entry.to_json() for entry in Log(reader).entries(0, reader.head())]
    for found in shipped, lines(export().stdout):
        changes = [one for one in found if one["record"] == "change"]
        assert [(one["run"], one["call"], one["undoable"]) for one in changes] == [
            ("run0001", None, False),
            ("run0001", "call_2", False),
            ("run0001", None, True),
        ]
        assert [one["user"] for one in found if one["record"] == "undo"] == ["ann"]
    table = cli(layout, "export", "--format", "csv", "--only", "changes", "--tool", "read_document")
    assert [row["call"] for row in csv.DictReader(table.stdout.splitlines())] == ["call_2"]
    assert export("--format", "ocsf").exit_code == 0
    assert "OCSF has no class for undos" in export("--format", "ocsf", "--only", "undos").stderr
