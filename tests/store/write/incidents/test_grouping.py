"""Incidents as the store opens, groups and handles them."""

import json
import sqlite3
from contextlib import closing

import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.store.evidence import bundle
from agentwatch.store.evidence.prune import prune
from agentwatch.store.query.reader import Reader
from agentwatch.store.write.incidents import actions, handling, opening
from agentwatch.store.write.writer import Writer
from tests.support import records as r
from tests.support.stores import sql, verified

DAY = 86400 * r.SECOND


class Scene:
    """One store, with run 1 begun."""

    def __init__(self, layout):
        self.layout, self.writer, self.calls = layout, Writer(layout), 0
        self.start(1)

    def start(self, run, **changes):
        self.writer.append([r.policy(), r.run_start(run, **changes)], [], {})

    def call(self, *paths, run=1, time=r.START, **changes):
        self.calls += 1
        self.writer.append([r.call_begin(self.calls, run=run, started=time, **changes)], [], {})
        self.breach(self.calls, *paths, run=run, time=time)

    def breach(self, call, *paths, **changes):
        self.writer.append([], [r.breach(path, call=call, **changes) for path in paths], {})

    def handle(self, how, *names, why=None):
        return [each.changed for each in handling.handle(self.layout, names, how, "ada", why)]

    def incidents(self):
        """Also checks that the SQL view says the same."""
        with Reader(self.layout) as reader:
            found = {each.id: each for each in reader.incidents()}
            reader.db.row_factory = sqlite3.Row
            viewed = [dict(row) for row in reader.db.execute("SELECT * FROM incidents")]
        assert [row["id"] for row in viewed] == list(found)
        for row in viewed:
            record = found[row["id"]].to_json()
            assert record["summary"].startswith(row.pop("summary").split(";")[0][:8])
            row["notes"] = json.loads(row["notes"])
            assert row == {name: record[name] for name in row}
        return found

    def groups(self):
        return {name: (each.state, each.repeat_of) for name, each in self.incidents().items()}


@pytest.fixture
def scene(tmp_path):
    made = Scene(Layout(tmp_path / "state"))
    yield made
    made.writer.close()
    verified(made.layout)


def test_a_repeat_joins_the_first_and_anything_else_is_news(scene):
    for path in "/a", "/a", "/b", "/a":
        scene.call(path)
    scene.call("/a", tool="other")
    scene.call()
    scene.breach(6, "/a", outcome="ok", prevented=False)
    leads = [each.repeat_of for each in scene.incidents().values()]
    assert leads == [None, "inc-1", None, "inc-1", None, None]
    assert scene.incidents()["inc-1"].repeats == 2


def test_a_pid_and_a_temporary_name_do_not_make_news(scene):
    scene.call("/proc/12/environ")
    scene.call("/proc/345/environ")
    for call, name in (3, "/tmp/x1"), (4, "/tmp/y2"):
        scene.call()
        scene.breach(call, name, extra={"temporary": "/tmp"})
    assert [x.repeat_of for x in scene.incidents().values()] == [None, "inc-1", None, "inc-3"]


def test_blocks_are_repeats_if_their_reason_is_the_same(scene):
    for reason in "no", "no", "too much":
        scene.call(decision="block", reason=reason)
    found = scene.incidents().values()
    assert [(x.severity, x.repeat_of) for x in found] == [
        *(("medium", None), ("medium", "inc-1"), ("medium", None))
    ]


def test_handling_takes_the_whole_group_and_is_recorded(scene):
    scene.call("/a")
    scene.call("/a")
    assert scene.handle("ack", "inc-2", why="looking") == [2]
    assert scene.handle("ack", "inc-1") == [0]
    scene.call("/a")
    assert set(scene.groups().values()) == {("acknowledged", None), ("acknowledged", "inc-1")}
    assert scene.handle("note", "inc-1", why="a\0b") == [1]
    notes = scene.incidents()["inc-1"].notes
    assert [(n["user"], n["action"], n["why"]) for n in notes] == [
        *(("ada", "ack", "looking"), ("ada", "note", "a\\x00b"))
    ]
    assert sql(scene.layout.store, "SELECT action, target, user, run FROM actions") == [
        *(("ack", "inc-2", "ada", "run0001"), ("note", "inc-1", "ada", "run0001"))
    ]


def test_an_unknown_name_leaves_the_others_alone(scene):
    scene.call("/a")
    with pytest.raises(AgentwatchError, match="inc-9"):
        scene.handle("close", "inc-1", "inc-9")
    assert scene.groups() == {"inc-1": ("open", None)}


def test_what_happens_again_after_closing_is_news(scene):
    scene.call("/a")
    scene.breach(0, "/b")
    scene.handle("close", "inc-1", "inc-r1")
    scene.call("/a")
    scene.breach(0, "/b")
    assert scene.groups() == {
        "inc-1": ("closed", None),
        "inc-r1": ("open", None),
        "inc-2": ("open", None),
    }


def test_groups_span_the_runs_of_one_agent_until_a_quiet_day(scene):
    scene.call("/a")
    scene.start(2)
    scene.call("/a", run=2)
    scene.start(3, name="another")
    scene.call("/a", run=3)
    scene.call("/a", run=2, time=r.START + 2 * DAY)
    assert [x.repeat_of for x in scene.incidents().values()] == [None, "inc-1", None, None]


def test_a_mute_holds_in_every_run_until_it_is_lifted(scene):
    scene.call("/a")
    scene.handle("mute", "inc-1")
    scene.start(2, name="another")
    scene.call("/a", run=2, time=r.START + 9 * DAY)
    assert scene.groups()["inc-2"] == ("muted", "inc-1")
    scene.handle("close", "inc-2")
    scene.call("/a", run=2)
    assert scene.groups()["inc-3"] == ("open", None)


@pytest.mark.parametrize("how", ["ack", "mute", "close"])
def test_no_state_hides_a_different_breach(scene, how):
    scene.call("/a")
    scene.call("/a")
    scene.handle(how, "inc-1")
    scene.breach(2, "/key")
    scene.call("/a", "/other")
    scene.call("/third", "/a")
    assert list(scene.groups().values())[1:] == [("open", None)] * 3
    scene.breach(1, "/fourth")
    assert scene.groups()["inc-1"] == ("open", None)


def test_a_flood_of_different_breaches_leaves_few_steps(scene):
    scene.call(*(f"/{n}" for n in range(3000)))
    scene.breach(1, "/more")
    assert sql(scene.layout.store, "SELECT count(*) FROM incident_steps") == [
        (opening.MAX_CAUSES + 1,)
    ]


def test_what_a_person_rejected_is_handled_already(scene):
    scene.call(pending=True)
    assert sql(scene.layout.store, "SELECT decision FROM calls") == [("pending",)]
    said = actions.action_record("reject", "uid1", "bob", "too much", run=1, call=1)
    scene.writer.append([r.approval(1, decision="block"), said], [], {})
    scene.call()
    scene.breach(2, "/a", extra={"approver": "bob"})
    scene.call(pending=True)
    scene.writer.append([r.approval(3, decision="block", approver=None)], [], {})  # a time-out
    found = scene.incidents()
    assert [(x.state, x.severity) for x in found.values()] == [
        *(("closed", "low"), ("closed", "low"), ("open", "medium"))
    ]
    assert [(n["user"], n["why"]) for n in found["inc-1"].notes] == [("bob", "too much")]
    scene.breach(2, "/b")
    assert scene.groups()["inc-2"] == ("open", None)


def test_an_alert_is_an_incident_that_points_at_its_events(scene):
    scene.call()
    scene.call()
    read, sent = (r.event(call=1, time=r.START + n) for n in (1, 2))
    scene.writer.append([], [read], {})
    fired = r.alert(1, first=read.time, last=sent.time, evidence=[{"op": "read"}])
    scene.writer.append([], [r.event(), sent], {}, [fired, fired, r.alert(2)])
    first, second = scene.incidents().values()
    with Reader(scene.layout) as reader:
        seqs = [event.seq for event in reader.events(call="uid1")]
        assert reader.find_incident("inc-a1") == first
        assert not list(reader.incidents(breaches=True))
        assert reader.changed(0).incidents == [first, second]
    assert [first.first_seq, first.last_seq] == seqs
    assert (first.alert, first.severity, first.call) == ("key sent out", "high", "call_1")
    assert first.summary == "shell: key sent out: sent id.key"
    assert (first.evidence, second.repeat_of) == ([{"op": "read"}], "inc-a1")


def test_states_outlive_a_prune_and_go_into_a_bundle(scene, tmp_path):
    scene.call("/a")
    scene.handle("mute", "inc-1", why="known")
    scene.writer.append([r.call_end(1), r.run_end(1)], [], {})
    scene.start(2)
    scene.call("/a", run=2)
    scene.writer.append([r.alert(2, run=2)], [], {})
    scene.handle("ack", "inc-a1", why="mine")
    with bundle.made(scene.layout, "run0002") as (file, _):
        (tmp_path / "b").write_bytes(file.read())
    bundle.verify_bundle(str(tmp_path / "b"), None)
    with closing(sqlite3.connect(tmp_path / "b")) as db:
        assert db.execute("SELECT id, state FROM incidents").fetchall() == [
            *(("inc-2", "muted"), ("inc-a1", "acknowledged"))
        ]
        assert db.execute("SELECT why FROM actions").fetchall() == [("mine",)]
    ((second,),) = sql(scene.layout.store, "SELECT max(seq) FROM run_starts")
    prune(scene.layout, before=2**62, limit=second)
    scene.call("/a", run=2)
    assert scene.groups() == {
        "inc-2": ("muted", "inc-1"),
        "inc-a1": ("acknowledged", None),
        "inc-3": ("muted", "inc-1"),
    }


def test_the_work_grows_only_in_step_with_the_incidents(scene):
    """Counts SQLite's instructions, which do not depend on the machine's load."""

    def instructions(runs):
        for run in runs:
            scene.start(run)
            scene.breach(0, f"/{run}", run=run)
            scene.call("/a")
        ticks = []
        with Reader(scene.layout) as reader:
            reader.db.set_progress_handler(lambda: ticks.append(1), 100)
            reader.db.execute("SELECT * FROM incidents").fetchall()
            assert reader.count_open() == {"high": runs[-1]}
            assert len(list(reader.incidents(grouped=True))) == runs[-1]
        return len(ticks)

    few, many = instructions(range(2, 22)), instructions(range(22, 202))
    assert many < 12 * few
