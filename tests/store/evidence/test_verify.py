import json
import shutil
import sqlite3
import textwrap
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from agentwatch.core.layout import Layout
from agentwatch.store import hashing, keys, schema
from agentwatch.store.evidence import checkpoints
from agentwatch.store.evidence.prune import prune
from agentwatch.store.evidence.verify import Broken, verify
from agentwatch.store.write.writer import Writer
from tests.support import records as r
from tests.support.stores import add_run, cli, copy, sql, verified

COLUMNS = {name: table.columns for name, table in schema.newest().tables.items()}


@pytest.fixture(scope="module", params=["whole", "pruned"])
def image(request, tmp_path_factory):
    """A store with rows in every table. The pruned one has rows on both sides of its cut."""
    layout = Layout(tmp_path_factory.mktemp("image"))
    with closing(Writer(layout)) as writer:
        in_session = r.call_begin(99, run=None, origin="gateway", session="s")
        writer.append([in_session, r.call_end(99)], [], {})
    r.fill(layout, runs=2)
    if request.param == "pruned":
        checkpoints.take(layout)
        assert prune(layout, before=r.START + 86403 * r.SECOND).events
    add_run(layout, 3)
    r.add_undo(layout, 3)
    r.add_on_call(layout, 3)
    r.add_gap(layout, 3)
    with closing(sqlite3.connect(layout.store)) as db:
        yield db, keys.read_public(keys.public_path(layout))


def meddle(image, *statements):
    """What `verify` says of a copy after these statements."""
    original, key = image
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        original.backup(db)
        for statement in statements:
            db.execute(statement)
        with pytest.raises(Broken) as caught:
            verify(db, key)
    return caught.value


def cut_of(image):
    return image[0].execute("SELECT coalesce(max(through), 0) FROM prunes").fetchone()[0]


def ends(image, table):
    """The first and the last row's seq."""
    found = image[0].execute(f"SELECT min(seq), max(seq) FROM {table}").fetchone()
    return set(found) - {None}


def test_an_untouched_store_verifies(image):
    result = verify(*image)
    stored = [image[0].execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in COLUMNS]
    assert (result.records, result.events) == (sum(stored), stored[[*COLUMNS].index(schema.EVENTS)])
    assert all(stored) or not cut_of(image)


def test_editing_any_column_of_any_table_names_that_record(image):
    for table, columns in COLUMNS.items():
        for seq in ends(image, table):
            for column, kind in {**columns, "mark": "INT"}.items():
                change = "+ 1" if kind == "INT" else "|| 'x'"
                edit = f"UPDATE {table} SET {column} = coalesce({column}, 0) {change}"
                assert meddle(image, f"{edit} WHERE seq = {seq}").seq == seq, (table, column)


@pytest.mark.parametrize("value", ["NULL", "1.5", "x'00'", "CAST(x'ff' AS TEXT)"])
def test_a_value_of_another_type_is_an_edit_and_no_crash(image, value):
    for table, column in [
        ("event_rows", "time"),
        ("event_rows", "name"),
        ("call_begins", "tool"),
        ("checkpoints", "signature"),
    ]:
        seq = max(ends(image, table))
        assert meddle(image, f"UPDATE {table} SET {column} = {value} WHERE seq = {seq}").seq == seq
    for column in "store", "key", "seq", "hash", "time", "state", "signature":
        meddle(image, f"UPDATE head SET {column} = {value}")
    meddle(image, f"UPDATE links SET hash = {value} WHERE seq = {min(ends(image, 'links'))}")


def test_deleting_any_record_is_found(image):
    for table in COLUMNS:
        for (seq,) in image[0].execute(f"SELECT seq FROM {table}").fetchall():
            broken = meddle(image, f"DELETE FROM {table} WHERE seq = {seq}")
            if seq > cut_of(image) and table != "prunes":
                assert (broken.seq, str(broken)) == (seq, f"record {seq} is missing")
    for (seq,) in image[0].execute("SELECT seq FROM links").fetchall():
        meddle(image, f"DELETE FROM links WHERE seq = {seq}")
    meddle(image, "DELETE FROM head")


def test_inserting_a_record_anywhere_is_found(image):
    (head,) = ends(image, "head")
    for table, columns in {**COLUMNS, "links": None}.items():
        names = ", ".join([*columns, "mark"] if columns else ["hash"])
        taken = {seq for (seq,) in image[0].execute(f"SELECT seq FROM {table}")}
        for seq in {-1, 0, 2, 3, head - 9, head + 1, 1 << 62} - taken if taken else ():
            broken = meddle(
                image, f"INSERT INTO {table} SELECT {seq}, {names} FROM {table} LIMIT 1"
            )
            if columns and seq > cut_of(image):
                assert broken.seq == seq, (table, seq)
    meddle(image, "INSERT INTO head SELECT * FROM head")


@pytest.mark.parametrize("table", ["event_rows", "call_begins", "strings"])
def test_swapping_two_records_names_the_first(image, table):
    (b,), (a,) = image[0].execute(f"SELECT seq FROM {table} ORDER BY seq DESC LIMIT 2")
    moves = [
        f"UPDATE {table} SET seq = {to} WHERE seq = {at}" for at, to in [(a, 0), (b, a), (0, b)]
    ]
    assert meddle(image, *moves).seq == a


def test_an_edited_shared_string_names_the_event_that_shows_it(image):
    seq = image[0].execute("SELECT min(seq) FROM events WHERE path LIKE '%id_rsa'").fetchone()[0]
    broken = meddle(image, "UPDATE strings SET value = '/tmp/' WHERE value LIKE '%.ssh/'")
    assert f"event {seq} is the first to show it" in str(broken)


@pytest.mark.parametrize(
    "statements",
    [
        ["DROP VIEW events", "CREATE VIEW events AS SELECT * FROM event_rows WHERE 0"],
        ["DROP VIEW calls"],
        ["DROP TABLE approvals"],
        ["ALTER TABLE kinds ADD COLUMN note"],
        ["CREATE TRIGGER hide AFTER INSERT ON spans BEGIN SELECT 1; END"],
        ["CREATE TABLE sqlitex (a)"],
    ],
)
def test_a_changed_schema_is_found(image, statements):
    assert "`" in str(meddle(image, *statements))


def test_an_index_that_hides_rows_is_found(filled):
    with closing(sqlite3.connect(filled.store, isolation_level=None)) as db:
        db.execute("DROP INDEX breaches_by_batch")
        db.execute("CREATE INDEX breaches_by_batch ON spans (batch) WHERE 0")
        db.execute("PRAGMA writable_schema = ON")
        real = schema.newest().objects["breaches_by_batch"]
        db.execute("UPDATE sqlite_master SET sql = ? WHERE name = 'breaches_by_batch'", (real,))
    with pytest.raises(Broken, match="breaches_by_batch"):
        verified(filled)


def test_housekeeping_is_not_tampering(filled):
    for statement in "VACUUM", "ANALYZE", "REINDEX":
        sql(filled.store, statement)
    assert verified(filled).events == 18


def rechain(path):
    """Everything that someone who knows the format, but has no key, can mend."""
    with closing(sqlite3.connect(path)) as db, db:
        digest, after = hashing.genesis(db.execute("SELECT store FROM head").fetchone()[0]), 0
        for (last,) in db.execute("SELECT seq FROM links ORDER BY seq").fetchall():
            db.execute("UPDATE checkpoints SET hash = ? WHERE through = ?", (digest.hex(), after))
            parts = {}
            for table in COLUMNS:
                found = db.execute(
                    f"SELECT * FROM {table} WHERE seq > ? AND seq <= ?", (after, last)
                )
                if not (rows := [row[:-1] for row in found]):
                    continue
                if table == schema.EVENTS:
                    columns = hashing.EventColumns(*zip(*rows, strict=True))
                    parts[table], marks = hashing.encode_events(columns)
                else:
                    parts[table], marks = zip(*map(hashing.encode_row, rows), strict=True)
                for mark, row in zip(marks, rows, strict=True):
                    db.execute(f"UPDATE {table} SET mark = ? WHERE seq = ?", (mark, row[0]))
            digest, after = hashing.link_hash(digest, last, parts), last
            db.execute("UPDATE links SET hash = ? WHERE seq = ?", (digest, last))
        db.execute("UPDATE head SET seq = ?, hash = ?", (after, digest.hex()))


def test_recomputing_the_chain_without_the_key_is_found(filled):
    rechain(filled.store)
    verified(filled)
    (first,), (second,) = sql(filled.store, "SELECT seq FROM checkpoints")
    sql(filled.store, "UPDATE event_rows SET name = 'x' WHERE seq > ?", first)
    rechain(filled.store)
    with pytest.raises(Broken, match=f"no valid signature covers records {first} to {second}"):
        verified(filled)


def test_cutting_off_the_end_without_the_key_is_found(filled):
    (first,), _ = sql(filled.store, "SELECT seq FROM checkpoints")
    for table in (*COLUMNS, "links"):
        sql(filled.store, f"DELETE FROM {table} WHERE seq > ?", first)
    with pytest.raises(Broken, match=f"record {first + 1} is missing"):
        verified(filled)
    rechain(filled.store)
    with pytest.raises(Broken, match="cut off"):
        verified(filled)


def test_an_older_copy_fails_against_a_kept_checkpoint(filled, tmp_path):
    older = copy(filled, tmp_path / "older")
    add_run(filled, 3)
    kept = tmp_path / "kept.json"
    kept.write_text(cli(filled, "checkpoint").stdout)
    add_run(filled, 4)
    assert "holds the checkpoint" in cli(filled, "verify", "--checkpoint", kept).stdout
    assert cli(older, "verify").stdout.startswith("ok: ")
    assert "were cut off" in cli(older, "verify", "--checkpoint", kept, status=1).stdout
    for no in 5, 6:  # grown again, past the checkpoint
        add_run(older, no)
    with pytest.raises(Broken, match="are not the ones that the checkpoint"):
        verified(older, checkpoints.read(str(kept)))
    shutil.rmtree(older.root)
    assert "are gone" in cli(older, "verify", "--checkpoint", kept, status=1).stdout


def test_a_record_made_again_under_another_key_fails(filled, tmp_path):
    point = checkpoints.take(filled)
    assert checkpoints.take(filled) == point
    other = Layout(tmp_path / "other")
    r.fill(other, runs=3)
    with pytest.raises(Broken, match="not signed by this record's key"):
        verified(other, [point])
    with pytest.raises(Broken, match="not signed"):
        verified(filled, [point._replace(seq=point.seq - 1)])
    shutil.copy(other.store, filled.store)
    assert "not the expected" in cli(filled, "verify", status=1).stdout


def test_the_command_names_the_record(filled):
    ((seq,),) = sql(filled.store, "SELECT min(seq) FROM events WHERE verdict = 'breach'")
    sql(filled.store, "UPDATE event_rows SET name = 'x' WHERE seq >= ?", seq)
    assert (
        cli(filled, "verify", status=1).stdout == f"FAILED: record {seq}, an event, was altered\n"
    )
    assert json.loads(cli(filled, "verify", "--json", status=1).stdout)["seq"] == seq


def test_a_file_that_was_cut_short_fails(filled):
    with open(filled.store, "r+b") as file:
        file.truncate(20_000)
    assert "damaged" in cli(filled, "verify", status=1).stdout


@pytest.mark.parametrize("option", ["--key", "--checkpoint"])
def test_a_bad_key_or_checkpoint_file_is_bad_input(filled, tmp_path, option):
    (tmp_path / "junk").write_text('{"seq": 1}')
    for name in "junk", "absent":
        assert name in cli(filled, "verify", option, tmp_path / name, status=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_keys_and_checkpoints_as_other_systems_save_them(filled, tmp_path, encoding):
    def saved(path, text):
        path.write_bytes(
            f"\n{textwrap.indent(text, '  ')}\n".replace("\n", "\r\n").encode(encoding)
        )
        return path

    private = Path(keys.private_path(filled))
    saved(private, private.read_text())
    kept = saved(tmp_path / "kept", cli(filled, "checkpoint").stdout)
    key = saved(tmp_path / "key", Path(keys.public_path(filled)).read_text())
    assert (
        "holds the checkpoint" in cli(filled, "verify", "--checkpoint", kept, "--key", key).stdout
    )
    assert "is a private key" in cli(filled, "verify", "--key", private, status=2).stderr


@pytest.mark.parametrize("spell", [float, lambda n: int(Decimal(repr(float(n))))])
def test_a_checkpoint_whose_time_was_rounded_as_by_jq(filled, tmp_path, spell):
    point, kept = checkpoints.take(filled), tmp_path / "kept"
    kept.write_text(json.dumps([{**point.to_json(), "time_ns": spell(point.time_ns)}], indent=2))
    assert checkpoints.read(str(kept)) == [point]
    kept.write_text(json.dumps({**point._asdict(), "time_ns": spell(point.time_ns + 2000)}))
    cli(filled, "verify", "--checkpoint", kept, status=1)
