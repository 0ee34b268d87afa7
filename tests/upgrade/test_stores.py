"""Stores and bundles of the first release, under today's format and under a trial of the next."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.store import database, keys, rows, schema
from agentwatch.store.evidence import bundle, checkpoints
from agentwatch.store.evidence.prune import prune
from agentwatch.store.evidence.verify import Broken
from agentwatch.store.export.shipping.log import Log
from agentwatch.store.formats import format_1
from agentwatch.store.query.reader import Reader
from agentwatch.store.write.incidents import handling
from agentwatch.store.write.writer import Writer
from tests.support import records
from tests.support.stores import add_run, lines, sql, verified
from tests.support.trial_format import TRIAL, add_note

FIRST_RUN, SECOND_RUN = 1, 2


@pytest.fixture(params=["plain", "pruned"])
def old(request, samples):
    return Layout(samples / request.param)


@pytest.fixture
def kept(samples):
    return checkpoints.read(str(samples / "checkpoint.json"))


def migrate(layout):
    with closing(Writer(layout)) as writer:
        writer.migrate()


def version(path):
    return sql(str(path), "PRAGMA user_version")[0][0]


def bundled(layout, path, run=None):
    with bundle.made(layout, run) as (file, _):
        path.write_bytes(file.read())
    return str(path)


def assert_exports_as_released(command, layout):
    """Later releases may add fields."""
    released = lines(Path(layout.root + ".jsonl").read_text())
    today = lines(command("--state-dir", layout.root, "export").stdout)
    assert released
    for before, now in zip(released, today, strict=True):
        assert {name: now[name] for name in before} == before


def rewrite_schema(path, old, new):
    """All that someone without the key can do to pass a file off as another format."""
    for name, statement in reversed(old.objects.items()):
        if new.objects.get(name) != statement:
            sql(path, f"DROP {statement.split()[1]} {name}")
    for name, statement in new.objects.items():
        if old.objects.get(name) != statement:
            sql(path, statement)
    sql(path, f"PRAGMA user_version = {new.version}")


def test_reading_gives_everything_and_changes_nothing(any_release, old, kept, command, tmp_path):
    before = Path(old.store).read_bytes()
    assert_exports_as_released(command, old)
    assert bool(verified(old, kept).prune) == old.root.endswith("pruned")
    assert command("--state-dir", old.root, "report", "--run", "second").exit_code == 0
    with Reader(old) as reader:
        shipped = {entry.kind for entry in Log(reader).entries(0, reader.head())}
    assert {"run_start", "call_begin", "event", "checkpoint"} <= shipped
    for run in None, "second":
        path = bundled(old, tmp_path / "bundle", run)
        assert bundle.verify_bundle(path, None, kept).events
        assert version(path) == 1
    assert Path(old.store).read_bytes() == before


@pytest.mark.parametrize(("name", "runs"), [("whole", 2), ("second", 1)])
def test_a_released_bundle_verifies(any_release, samples, kept, name, runs):
    path = samples / f"{name}.bundle"
    before = path.read_bytes()
    key = keys.read_public(keys.public_path(Layout(samples / "plain")))
    assert bundle.verify_bundle(str(path), key, kept).events
    with closing(database.open_to_read(str(path), frozen=True)) as db:
        assert len(db.execute("SELECT * FROM runs").fetchall()) == runs
    assert path.read_bytes() == before
    path.write_bytes(before.replace(b"after.key", b"other.key"))
    with pytest.raises(Broken, match="an event, was altered"):
        bundle.verify_bundle(str(path), key)


def test_a_reader_gets_stand_ins_until_the_file_is_migrated(trial, old):
    def seen():
        counted = db.execute("SELECT notes FROM runs WHERE name = 'second'").fetchall()
        texts = db.execute("SELECT text FROM noted").fetchall()
        return len(rows.select(db, "notes", "1")), counted, texts

    with closing(database.open_to_read(old.store)) as db:
        assert seen() == (0, [(0,)], [])
        migrate(old)
        add_note(old, SECOND_RUN, "hello")
        with pytest.raises(KeyError), database.transaction(db, "DEFERRED"):
            raise KeyError
        assert seen() == (1, [(1,)], [("hello",)])


def test_only_migrate_changes_the_format(trial, old, kept):
    point = checkpoints.take(old)
    assert prune(old, before=time.time_ns()).events
    add_run(old, 3)
    assert version(old.store) == 1
    assert verified(old, [*kept, point]).events == 9
    migrate(old)
    assert version(old.store) == TRIAL.version
    assert verified(old, [*kept, point]).events == 9


def test_a_migration_keeps_every_record_and_hash(trial, old, kept, command):
    before, links = verified(old), sql(old.store, "SELECT * FROM links")
    migrate(old)
    after = verified(old, kept)
    assert (after.head.hash, after.records) == (before.head.hash, before.records)
    assert sql(old.store, "SELECT * FROM links") == links
    assert dict(sql(old.store, "SELECT name, sql FROM sqlite_master")) == TRIAL.objects
    assert_exports_as_released(command, old)


def test_a_new_store_has_the_newest_format(trial, layout):
    add_run(layout, 1)
    add_note(layout, 1, "hello")
    assert (version(layout.store), verified(layout).events) == (TRIAL.version, 9)


def test_rows_of_a_new_table_are_chained(trial, old):
    migrate(old)
    add_note(old, SECOND_RUN, "hello")
    seq = verified(old).head.seq
    sql(old.store, "UPDATE notes SET run = 1")
    with pytest.raises(Broken, match=f"record {seq}, a note, was altered"):
        verified(old)
    sql(old.store, "DELETE FROM notes")
    with pytest.raises(Broken, match=f"record {seq} is missing"):
        verified(old)


def test_a_bundle_of_one_run_has_its_rows_of_a_new_table(trial, old, kept, tmp_path):
    migrate(old)
    add_note(old, FIRST_RUN, "of the first")
    add_note(old, SECOND_RUN, "of the second")
    path = bundled(old, tmp_path / "bundle", "second")
    assert bundle.verify_bundle(path, None, kept).events
    assert sql(path, "SELECT text FROM noted") == [("of the second",)]
    assert b"of the first" not in Path(path).read_bytes()


def test_prune_keeps_rows_of_a_new_table_as_long_as_their_run(trial, old, kept):
    migrate(old)
    add_note(old, None, "of no run")
    add_note(old, SECOND_RUN, "early")
    moment = time.time_ns()
    add_note(old, SECOND_RUN, "late")  # after the run's end, so only this keeps the run
    assert prune(old, before=moment).events
    assert sql(old.store, "SELECT text FROM noted") == [("early",), ("late",)]
    assert sql(old.store, "SELECT name, notes FROM runs") == [("second", 2)]
    verified(old, kept)
    sql(old.store, "DELETE FROM notes WHERE time < ?", moment)
    with pytest.raises(Broken, match="that a prune spared"):
        verified(old)


@pytest.mark.parametrize("notes", [0, 1])
def test_a_file_cannot_be_passed_off_as_an_older_format(trial, old, notes):
    migrate(old)
    for _ in range(notes):
        add_note(old, SECOND_RUN, "hello")
    sql(old.store, "PRAGMA user_version = 1")
    with pytest.raises(Broken, match="was added"):
        verified(old)
    rewrite_schema(old.store, TRIAL, format_1.FORMAT)
    with pytest.raises(Broken, match="is missing" if notes else "was signed as format"):
        verified(old)
    with pytest.raises(AgentwatchError, match="was signed as format"):
        Writer(old)
    ((state,),) = sql(old.store, "SELECT state FROM head")
    sql(old.store, "UPDATE head SET state = ?", json.dumps(json.loads(state) | {"format": 1}))
    with pytest.raises(Broken, match="sign"):
        verified(old)


def test_a_file_cannot_be_passed_off_as_a_newer_format(trial, old):
    sql(old.store, f"PRAGMA user_version = {TRIAL.version}")
    with pytest.raises(Broken, match="`"):
        verified(old)
    rewrite_schema(old.store, format_1.FORMAT, TRIAL)
    with pytest.raises(Broken, match="was signed as format 1"):
        verified(old)


@pytest.mark.parametrize(
    ("name", "statements"),
    [
        ("runs", "DROP VIEW runs; CREATE VIEW runs AS SELECT 1 WHERE 0"),
        ("notes", TRIAL.objects["notes"]),
    ],
)
def test_neither_stand_ins_nor_a_migration_cover_up_tampering(trial, old, name, statements):
    with closing(sqlite3.connect(old.store)) as db:
        db.executescript(statements)
    with pytest.raises(AgentwatchError, match=f"`{name}` is not as format 1 has it"):
        migrate(old)
    with pytest.raises(Broken, match=f"`{name}`"):
        verified(old)


def test_a_release_without_the_format_refuses_a_migrated_store(trial, old, monkeypatch):
    migrate(old)
    monkeypatch.setattr(schema, "FORMATS", schema.FORMATS[:-1])
    with pytest.raises(AgentwatchError, match="upgrade agentwatch"):
        Reader(old)


def test_old_incidents_are_read_as_they_are_and_can_be_muted(samples):
    old = Layout(samples / "plain")
    with Reader(old) as reader:
        found = list(reader.incidents())
        viewed = reader.db.execute("SELECT id, severity, state FROM incidents").fetchall()
        incident = next(each for each in found if each.breaches and each.call_uid)
        breach = next(reader.events(incident=incident.id, breaches=True))
    assert viewed == [(each.id, each.severity, each.state) for each in found]
    with pytest.raises(handling.OlderFormat):
        handling.handle(old, [incident.id], "mute", "ada", None)
    migrate(old)
    handling.handle(old, [incident.id], "mute", "ada", "known")
    fields = {name: getattr(breach, name) for name in ("op", "outcome", "prevented")}
    again = records.breach(breach.path, run=90, call=900, **fields)
    with closing(Writer(old)) as writer:
        begun = records.run_start(90), records.call_begin(900, run=90, tool=incident.tool)
        writer.append(begun, [again], {})
    with Reader(old) as reader:
        assert reader.find_incident("inc-900").state == "muted"
    verified(old)
