import json
import os
import signal
import sqlite3
import subprocess
import sys
import sysconfig
from base64 import b64decode
from contextlib import closing
from itertools import islice
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.records.values import exact
from agentwatch.store import keys
from agentwatch.store.evidence.verify import Broken
from agentwatch.store.query.reader import Reader
from agentwatch.store.write import packing
from agentwatch.store.write.writer import Writer
from tests.support import records as r
from tests.support.stores import everything, sql, verified

file_bytes = st.binary(max_size=20).map(lambda raw: raw.decode("utf-8", "surrogateescape"))
any_text = st.text(st.sampled_from("a/\0\\\"'é\n\ud800\udc7f\udcff\udfff\U0001f600"), max_size=8)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=6,
)
quick = settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@quick
@given(path=file_bytes, program=file_bytes, argv=st.lists(file_bytes, min_size=1, max_size=3))
def test_any_bytes_come_back_exactly(writer, reader, path, program, argv):
    writer.append([], [r.event(path, program=program, extra={"argv": argv}), r.event()], {})
    event, plain = (one.to_json() for one in reader.events(last=2))
    assert [exact(event, name) for name in ("path", "program", "argv")] == [path, program, argv]
    assert "path_b64" not in plain
    json.dumps(event, ensure_ascii=False).encode("utf-8")


def test_bytes_that_are_not_utf8_show_escaped_beside_base64(writer, reader):
    writer.append([], [r.event("/d\udcfe/f\udcff", extra={"argv": ["a", "\udc80"]})], {})
    (event,) = (one.to_json() for one in reader.events())
    assert (event["path"], b64decode(event["path_b64"])) == ("/d\\xfe/f\\xff", b"/d\xfe/f\xff")
    assert event["argv"] == ["a", "\\x80"]
    assert list(map(b64decode, event["argv_b64"])) == [b"a", b"\x80"]


def test_no_value_makes_append_fail(layout, writer, reader):
    @quick
    @given(value=any_json, text=any_text)
    def check(value, text):
        no = writer.last_numbers()[1] + 1
        words = {"id": value, "tool": text, "role": value, "source": value, "pid": value}
        writer.append(
            [r.call_begin(no, args={"x": value}, decision="block", **words)],
            [r.breach(text, call=no, program=text, rule=text, extra={"host": text})],
            {},
            [r.call_end(no, result_sha256=value, signals=[value])],
        )
        call = reader.find_call(f"uid{no}").to_json()
        shown = [call, *(x.to_json() for x in (*reader.incidents(last=1), *reader.events(last=1)))]
        json.dumps(shown, ensure_ascii=False, allow_nan=False).encode("utf-8")
        assert json.dumps(exact(call, "args")) == json.dumps({"x": value})

    check()
    assert verified(layout).events >= 60
    assert len(sql(layout.store, "SELECT * FROM calls")) == writer.last_numbers()[1]


def test_extreme_depth_and_numbers_are_stored(layout, writer, reader):
    deep: list[object] = []
    for _ in range(5000):
        deep = [deep]
    writer.append(
        [r.run_start(), r.call_begin(args={"deep": deep, "big": 10**5000})],
        [r.event(count=1 << 70, pid=1 << 64, time=1.5e18)],
        {},
        [r.run_end(exit_code=1 << 70)],
    )
    assert set(reader.find_call("uid1").args) == {"deep", "big"}
    assert reader.find_run("last").to_json()["exit_code_given"] == str(1 << 70)
    assert verified(layout).events == 1


def test_a_failed_append_changes_nothing_and_can_be_retried(layout, writer, reader):
    writer.append([r.run_start()], [r.event()], {"ring": 8})
    before = reader.head()
    batch = [r.call_begin()], [r.breach(f"/new/{n}", call=1) for n in range(3000)], {"ring": 99}
    writer._db.execute("PRAGMA max_page_count = 1")  # a full disk
    with pytest.raises(sqlite3.OperationalError, match="full"):
        writer.append(*batch)
    assert (reader.head(), writer.position("ring"), writer.last_numbers()) == (before, 8, (1, 0))
    writer._db.execute("PRAGMA max_page_count = 1000000")
    writer.append(*batch)
    assert [e.path for e in reader.events(call="uid1")] == [f"/new/{n}" for n in range(3000)]
    assert verified(layout).events == 3001


def test_the_position_and_the_events_agree_after_kill_9(layout):
    program = """if True:
        import sys
        from tests.support.records import *
        writer = Writer(Layout(sys.argv[1]))
        while True:
            at = writer.position("ring")
            writer.append([], [event(f"/f/{at + n}") for n in range(70)], {"ring": at + 70})
            print(flush=True)
    """
    for appends in 1, 3, 6:
        command = [sys.executable, "-c", program, layout.root]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[3]) as p:
            assert len(list(islice(p.stdout, appends))) == appends
            p.send_signal(signal.SIGKILL)
    with closing(Writer(layout)) as writer:
        count = writer.position("ring")
    assert [e["path"] for e in everything(layout)["events"]] == [f"/f/{n}" for n in range(count)]
    assert verified(layout).events == count


def test_the_next_daemon_finds_what_is_open(layout):
    reload = ("run_reload", {"run": 2, "policy_sha256": "ef", "bound": ["new"], "time": r.START})
    with closing(Writer(layout)) as writer:
        r.write_run(writer)
        begins = [r.call_begin(no, run=2, pending=True, args={"p": "\udcff"}) for no in (5, 6, 7)]
        late = [r.approval(6), r.call_end(7), reload]
        writer.append([r.run_start(2), *begins], [r.event(run=2, program="/b\udcff")], {}, late)
    with closing(Writer(layout)) as writer:
        assert writer.last_numbers() == (2, 7)
        (run,) = writer.open_runs()
        assert r.run_start(2, policy_sha256="ef", bound=["new"])[1].items() <= run.items()
        waiting, approved = writer.open_calls(2)
        assert begins[0][1].items() <= waiting.items()
        assert (approved["no"], approved["pending"], approved["approver"]) == (6, False, "bob")
        assert writer.programs(2) == ["/b\udcff"]


def test_a_replayed_record_is_stored_once(writer, reader):
    batch = [r.policy(), r.run_start(), r.call_begin(decision="block"), r.call_end(), r.run_end()]
    writer.append(batch, [], {})
    head = reader.head()
    writer.append(batch, [], {})
    assert reader.head() == head


def test_forgetting_shared_rows_loses_nothing(layout, writer, reader, monkeypatch):
    monkeypatch.setattr(packing, "_MAX_ENTRIES", 50)
    paths = [f"/folder{n % 3000}/file" for n in range(6000)] + ["bare", "", "/", "/top", "a/b/"]
    writer.append([], [r.event(path, pid=n % 2500) for n, path in enumerate(paths)], {})
    assert [event.path for event in reader.events()] == paths
    assert len(writer._packer.strings) < 2 * packing.BATCH
    assert verified(layout).events == len(paths)


def test_an_event_takes_under_100_bytes(layout):
    """The files that Python imports, in the small batches of a daemon that keeps up."""
    files = sorted(islice(Path(sysconfig.get_path("stdlib")).rglob("*.py"), 1000))
    paths = [f"{file.parent}/__pycache__/{file.stem}.cpython-311.pyc" for file in files] * 6
    with closing(Writer(layout)) as writer:
        writer.append([r.run_start()], [], {})
        for start in range(0, len(paths), 50):
            writer.append([], [r.event(path) for path in paths[start : start + 50]], {"ring": 1})
    assert os.path.getsize(layout.store) / len(paths) < 100


def test_the_store_and_the_private_key_are_the_owners_alone(layout, writer):
    writer.append([r.run_start()], [], {})
    for path in layout.store, layout.store + "-wal", keys.private_path(layout):
        assert os.stat(path).st_mode & 0o077 == 0
    assert sql(layout.store, "PRAGMA journal_mode") == [("wal",)]


def test_a_writer_does_not_sign_on_top_of_a_forged_end(filled):
    sql(filled.store, "UPDATE head SET seq = seq - 1")
    with pytest.raises(AgentwatchError, match="does not end in this installation's signature"):
        Writer(filled)


def test_a_running_writer_does_not_follow_a_rollback(layout, writer):
    writer.append([r.run_start()], [r.event()], {})
    with closing(sqlite3.connect(layout.store)) as db, closing(sqlite3.connect(":memory:")) as old:
        db.backup(old)
        writer.append([], [r.breach()], {})
        old.backup(db)
    writer.append([], [r.event()], {})
    with pytest.raises(Broken, match="is missing"):
        verified(layout)


def test_a_lost_key_is_not_silently_replaced(filled):
    os.unlink(keys.private_path(filled))
    with pytest.raises(AgentwatchError, match=r"signing\.key"):
        Writer(filled)


@pytest.mark.parametrize("opener", [Writer, Reader])
def test_another_kind_of_file_is_refused_and_left_alone(tmp_path, opener):
    layout = Layout(tmp_path)
    Path(layout.store).write_text("notes\n" * 100)
    with pytest.raises(AgentwatchError, match=r"events\.db is damaged"):
        opener(layout)
    assert Path(layout.store).read_text() == "notes\n" * 100
    os.unlink(layout.store)
    sql(layout.store, "CREATE TABLE mine (x)")
    with pytest.raises(AgentwatchError, match="not an agentwatch store"):
        opener(layout)
