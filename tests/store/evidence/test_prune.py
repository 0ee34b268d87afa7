import contextlib
import json
import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from agentwatch.core.layout import Layout
from agentwatch.store import reserve
from agentwatch.store.evidence import checkpoints, cutting
from agentwatch.store.evidence.prune import prune
from agentwatch.store.evidence.verify import Broken
from agentwatch.store.write.writer import Writer
from tests.support import records as r
from tests.support.disks import SmallDisk
from tests.support.stores import add_run, cli, copy, everything, sql, verified

DAY = 86400 * r.SECOND


def test_old_runs_go_and_the_rest_is_as_it_was(filled):
    newer = everything(filled, run="job2")
    assert prune(filled, before=r.START + DAY).events == 9
    assert everything(filled) == newer
    assert verified(filled).events == 9
    with open(filled.store, "rb") as file:
        assert b"job1" not in file.read()
    assert not prune(filled, before=r.START + DAY).through


def test_a_cut_inside_a_run_keeps_its_later_events_whole(filled):
    before = everything(filled, run="job2")
    prune(filled, before=r.START + DAY + 4 * r.SECOND)
    after = everything(filled)
    assert after["events"] == before["events"][-1:]
    assert after["runs"] == [{**before["runs"][0], "pruned": True}]
    assert [one["id"] for one in after["incidents"]] == ["inc-6", "inc-7"]
    assert after["incidents"][0]["summary"] == "read_document: its breaches were pruned"
    verified(filled)
    prune(filled, before=r.START + 2 * DAY)
    assert not any(everything(filled).values())
    assert verified(filled).events == 0
    with closing(Writer(filled)) as writer:
        assert writer.last_numbers() == (2, 8)


def test_a_daemon_goes_on_writing_before_during_and_after(layout, writer, monkeypatch):
    r.write_run(writer)
    writer.append([r.run_start(2, bound=[2]), r.call_begin(9, run=2)], [], {"ring": 5})
    event = r.event("/shared/folder/file", run=2, call=9)
    writer.append([], [event], {})
    plan = cutting.plan_prune

    def plan_then_write(db, through):
        cut = plan(db, through)
        writer.append([r.run_start(3)], [event], {})  # needs rows that the plan does not spare
        return cut

    monkeypatch.setattr(cutting, "plan_prune", plan_then_write)
    assert prune(layout, before=r.START + DAY).events == 10
    writer.append([], [event], {})
    events = everything(layout)["events"]
    assert [(e["path"], e["tool"], e["op"]) for e in events] == [(event.path, "shell", "read")] * 2
    assert [run["bound"] for run in writer.open_runs()] == [[2], {"rules": []}]
    assert writer.position("ring") == 5
    assert verified(layout).events == 2


def test_max_size_shrinks_the_file_and_keeps_the_newest(layout, writer):
    writer.append([r.run_start()], [], {})
    for batch in range(40):
        writer.append([], [r.event(f"/data/{batch}/{'x' * 40}{n}") for n in range(500)], {})
    writer.close()
    events = everything(layout)["events"]
    assert os.path.getsize(layout.store) > 1_200_000
    assert "events gone" in cli(layout, "prune", "--max-size", "500kB").stdout
    assert 350_000 < os.path.getsize(layout.store) <= 500_000
    left = everything(layout)["events"]
    assert left == events[-len(left) :]
    assert "pruned up to record" in cli(layout, "verify").stdout


@pytest.mark.parametrize("size", ["500", "0", "20kB"])
def test_a_size_that_no_store_has_removes_nothing(filled, size):
    before = everything(filled)
    done = cli(filled, "prune", "--max-size", size, "--older-than", "0s", status=2)
    assert "no store is as small" in done.stderr
    assert everything(filled) == before


def test_what_must_be_kept_may_pass_the_size(layout, writer):
    writer.append([r.run_start(command=[os.urandom(200_000).hex()])], [r.event("/a")], {})
    assert "bytes remain" in cli(layout, "prune", "--max-size", "200kB", status=1).stderr


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE event_rows SET name = 'x' WHERE seq = (SELECT min(seq) FROM event_rows)",
        "UPDATE call_begins SET tool = 'x' WHERE no = 8",
        "UPDATE head SET time = 1",
    ],
)
def test_prune_cannot_be_used_to_hide_tampering(filled, edit):
    sql(filled.store, edit)
    events = everything(filled)["events"]
    assert "does not verify" in cli(filled, "prune", "--older-than", "0s", status=1).stderr
    assert everything(filled)["events"] == events
    with pytest.raises(Broken):
        verified(filled)


def test_an_edit_while_prune_works_is_not_signed(filled, monkeypatch):
    apply = cutting.apply

    def edit_then_apply(chain, *arguments):
        chain.db.execute("DELETE FROM incident_rows")
        return apply(chain, *arguments)

    monkeypatch.setattr(cutting, "apply", edit_then_apply)
    prune(filled, before=r.START + DAY + 4 * r.SECOND)
    with pytest.raises(Broken, match="that a prune spared"):
        verified(filled)


def test_a_kept_checkpoint_outlives_a_prune_but_not_a_rollback(filled, tmp_path):
    older = copy(filled, tmp_path / "older")
    add_run(filled, 3)
    point = checkpoints.take(filled)
    for layout in filled, older:
        for no in 4, 5:
            add_run(layout, no)
        assert prune(layout, before=r.START + 9 * DAY).through > point.seq
    verified(filled, [point])
    with pytest.raises(Broken, match="holds no note of it"):
        verified(older, [point])


def test_a_gateways_call_goes_only_once_it_has_ended(layout, writer):
    begins = [r.call_begin(no, run=None, origin="gateway", decision="block") for no in (1, 2)]
    writer.append([*begins, r.call_end(1)], [], {})
    prune(layout, before=r.START + DAY)
    found = everything(layout)
    assert [one["call_uid"] for one in found["incidents"]] == ["uid2"]
    assert [call["uid"] for call in found["calls"]] == ["uid2"]
    verified(layout)


@pytest.mark.parametrize("arguments", [[], ["--older-than", "30"], ["--max-size", "-1GB"]])
def test_bad_usage_removes_nothing(filled, arguments):
    cli(filled, "prune", *arguments, status=2)
    with closing(sqlite3.connect(filled.store)) as db:
        assert db.execute("SELECT count(*) FROM events").fetchone() == (18,)


def dated(layout, *days):
    """A run for each number of days from now."""
    with closing(Writer(layout)) as writer:
        for no, day in enumerate(days, 1):
            r.write_run(writer, no, time.time_ns() + day * DAY)


@pytest.mark.parametrize(
    ("days", "left"),
    [
        ((365, -50, -40, -1), ["job4"]),
        ((-50, 365, -1), ["job2", "job3"]),  # nothing shows that the second is old
        ((-50, 365), ["job2"]),
        ((-1, -400, -1), ["job1", "job2", "job3"]),  # a clock that fell behind costs nothing
    ],
)
def test_a_wrong_clock_neither_holds_a_prune_up_nor_hastens_it(layout, days, left):
    dated(layout, *days)
    cli(layout, "prune", "--older-than", "30d")
    assert [run["name"] for run in everything(layout)["runs"]] == left
    verified(layout)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Several times as large as the reserve on its disk."""
    layout = Layout(tmp_path_factory.mktemp("large"))
    with closing(Writer(layout)) as writer:
        for no in range(1, 31):
            events = [r.event(f"/f/{no}/{n:0300}", run=no) for n in range(1000)]
            writer.append([r.run_start(no)], events, {}, [r.run_end(no)])
        r.write_run(writer, 31, time.time_ns())
    return layout


@pytest.mark.kernel
@pytest.mark.parametrize("has_reserve", [True, False])
@pytest.mark.parametrize("limit", [("--older-than", "1d"), ("--max-size", "1MB")])
def test_it_works_on_a_full_disk(large, tmp_path, has_reserve, limit):
    with SmallDisk(tmp_path / "disk", 40) as disk, contextlib.ExitStack() as stack:
        layout = Layout(shutil.copytree(large.root, disk.folder / "state"))
        if has_reserve:  # and a daemon, which has the store open
            reserve.keep(layout.store)
            reserve.give_up(layout.store, 6 << 20)
            stack.enter_context(closing(Writer(layout)))
        disk.fill()
        assert len(cli(layout, "runs", "--json").stdout.splitlines()) == 31
        said = cli(layout, "prune", *limit).stderr
        assert os.path.getsize(layout.store) < 1_000_000 < shutil.disk_usage(layout.root).free
        assert everything(layout)["runs"][-1]["name"] == "job31"
        assert json.loads(cli(layout, "verify", "--json").stdout)["ok"]
        assert sql(layout.store, "PRAGMA journal_mode") == [("wal",)]
        assert ("a copy is kept" in said) != has_reserve
        assert not any(os.path.exists(word) for word in said.split() if "-prune-" in word)
