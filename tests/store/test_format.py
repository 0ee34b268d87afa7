"""data/format-1.sql is a dump of a store that the first release wrote. It must never change."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.store import database, schema
from agentwatch.store.evidence.verify import verify
from agentwatch.store.query.reader import Reader
from agentwatch.store.write.writer import Writer
from tests.support.stores import everything, sql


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
    steps = {1: lambda db: db.execute("CREATE TABLE two (x)"), 2: lambda db: db.execute("wrong")}
    monkeypatch.setattr(schema, "VERSION", 3)
    monkeypatch.setattr(schema, "MIGRATIONS", steps)
    with pytest.raises(AgentwatchError, match="syntax error"):
        Writer(filled)
    with pytest.raises(AgentwatchError, match="has format 1"):
        Reader(filled)
    steps[2] = lambda db: db.execute("INSERT INTO two VALUES (3)")
    Writer(filled).close()
    assert sql(filled.store, "SELECT * FROM two, pragma_user_version") == [(3, 3)]
    assert len(everything(filled)["events"]) == 18
