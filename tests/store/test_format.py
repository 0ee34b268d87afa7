"""data/format-1.sql is a dump of a store that the first release wrote. It must never change."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.store import database, schema
from agentwatch.store.evidence.verify import verify
from agentwatch.store.formats.description import ChainedTable
from agentwatch.store.query.reader import Reader
from agentwatch.store.write.writer import Writer
from tests.support.stores import everything, sql, verified


def test_a_store_of_format_1_opens_and_verifies(tmp_path):
    layout = Layout(tmp_path)
    with closing(sqlite3.connect(layout.store)) as db:
        db.executescript((Path(__file__).parent / "data/format-1.sql").read_text("utf-8"))
    with closing(database.open_to_write(layout.store)) as db:
        assert verify(db, None).events == 6
    found = everything(layout)
    assert [call["tool"] for call in found["calls"]] == ["shell", "read_document", "wipe", "export"]
    assert found["events"][-1]["path"] == "/caf\u00e9/\\xff"
    assert found["incidents"][0]["summary"].startswith("read_document: read /home/ann/.ssh/id_rsa")


def test_a_newer_format_is_refused(filled):
    sql(filled.store, "PRAGMA user_version = 99")
    for opener in Reader, Writer:
        with pytest.raises(AgentwatchError, match=r"format 99.*upgrade agentwatch"):
            opener(filled)


def test_the_writer_migrates_all_the_way_or_not_at_all(filled, monkeypatch):
    released = schema.FORMATS

    def migrate(last_index):
        second = released[-1].extended(tables={"two": ChainedTable("x INT", "a two")})
        third = second.extended(indexes={"three": last_index})
        monkeypatch.setattr(schema, "FORMATS", [*released, second, third])
        with closing(Writer(filled)) as writer:
            writer.migrate()

    added = "SELECT name FROM sqlite_master WHERE name IN ('two', 'three')"
    with pytest.raises(AgentwatchError, match="syntax error"):
        migrate("two is wrong")
    assert sql(filled.store, "PRAGMA user_version") == [(len(released),)]
    assert sql(filled.store, added) == []
    assert verified(filled).events == 18
    migrate("two (x)")
    assert sql(filled.store, "PRAGMA user_version") == [(len(released) + 2,)]
    assert sql(filled.store, added) == [("two",), ("three",)]
    assert len(everything(filled)["events"]) == verified(filled).events == 18


def test_a_format_cannot_change_a_table():
    with pytest.raises(ValueError, match="new table"):
        schema.newest().extended(tables={"kinds": ChainedTable("op TEXT", "a verdict")})
