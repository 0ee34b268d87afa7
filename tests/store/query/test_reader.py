import json
import random
import sqlite3
from contextlib import closing

import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.records import times
from agentwatch.store.query.reader import Reader
from agentwatch.store.write.writer import Writer
from tests.support import records as r
from tests.support.stores import everything, sql


def test_records_have_the_promised_fields(filled):
    found = everything(filled, run="job1")
    assert {
        "id": "run0001",
        "name": "job1",
        "machine": "box",
        "user": "ann",
        "command": ["python", "agent.py"],
        "policy_sha256": r.POLICY,
        "engine": "tracepoint",
        "mode": "enforce",
        "started": "2026-01-01T00:00:00.000000Z",
        "ended": "2026-01-01T00:00:09.000000Z",
        "exit_code": 0,
        "lost": 0,
    }.items() <= found["runs"][0].items()
    assert {
        "uid": "uid4",
        "id": "call_4",
        "run": "run0001",
        "parent": None,
        "tool": "export",
        "role": "Researcher",
        "args": {"command": "ls"},
        "decision": "allow",
        "reason": "approved",
        "approver": "bob",
        "signals": [],
        "policy_sha256": r.POLICY,
        "result_sha256": "cd" * 32,
        "complete": True,
        "pending": False,
    }.items() <= found["calls"][3].items()
    breach = found["events"][5]
    assert breach == {
        "seq": breach["seq"],
        "time": "2026-01-01T00:00:02.000000Z",
        "run": "run0001",
        "call": "call_2",
        "call_uid": "uid2",
        "tool": "read_document",
        "pid": 100,
        "tid": 100,
        "ppid": 1,
        "program": "/usr/bin/python3",
        "op": "read",
        "verdict": "breach",
        "rule": "policy.yaml:9",
        "outcome": "denied",
        "prevented": True,
        "count": 1,
        "path": "/home/ann/.ssh/id_rsa",
        "path_resolved": True,
        "errno": 13,
    }
    assert [found["events"][0][name] for name in ("call", "call_uid", "tool")] == [None] * 3


@pytest.mark.parametrize("view", ["runs", "calls", "events"])
def test_plain_sql_shows_what_the_reader_shows(layout, writer, view):
    r.write_run(writer)
    nested = r.call_begin(9, parent=1, signals=[{"kind": "a"}], started=r.START + 123_456_789)
    odd = r.event("/\udcff", call=9, extra={"argv": ["\udcfe"]})
    writer.append([nested], [odd], {}, [r.call_end(9, signals=[{"kind": "b"}])])
    with closing(sqlite3.connect(layout.store)) as db:
        db.row_factory = sqlite3.Row
        rows = [dict(row) for row in db.execute(f"SELECT * FROM {view}")]
    for row, record in zip(rows, everything(layout)[view], strict=True):
        row.pop("extra", None)
        for name, value in row.items():
            expected = record.get(name)
            assert (json.loads(value) if isinstance(expected, list | dict) else value) == expected


def test_event_filters_agree_with_filtering_by_hand(writer, reader):
    rng = random.Random(5)
    begins = [r.call_begin(n, run=1 + n % 2, id=f"c{n % 5}", tool=f"t{n % 3}") for n in range(1, 9)]
    writer.append([r.run_start(1), r.run_start(2), *begins], [], {})
    clock = r.START
    for size in [1, 2300, *(rng.randrange(40) for _ in range(70))]:
        batch = []
        for _ in range(size):
            call, clock = rng.randrange(9), clock + 1000
            make = r.breach if rng.random() < 0.05 else r.event
            run = 1 + call % 2 if call else rng.choice([1, 2])
            batch.append(make(run=run, call=call, time=clock + 1000 * rng.randrange(-9, 9)))
        writer.append([], batch, {})
    events = list(reader.events())
    when = {event.seq: times.parse(event.time) for event in events}
    choices = {
        "run": (lambda: rng.choice(["run0001", "run0002"]), lambda e, v: e.run == v),
        "call": (lambda: rng.choice(["c1", "uid4"]), lambda e, v: v in (e.call, e.call_uid)),
        "tool": (lambda: rng.choice(["t0", "t1"]), lambda e, v: e.tool == v),
        "breaches": (lambda: True, lambda e, v: e.verdict == "breach"),
        "since": (lambda: when[rng.choice(events).seq], lambda e, v: when[e.seq] >= v),
        "until": (lambda: when[rng.choice(events).seq], lambda e, v: when[e.seq] <= v),
        "after": (lambda: rng.randrange(reader.head()), lambda e, v: e.seq > v),
        "through": (lambda: rng.randrange(reader.head()), lambda e, v: e.seq <= v),
    }
    for _ in range(120):
        filters = {
            name: choices[name][0]() for name in rng.sample(list(choices), rng.randint(1, 3))
        }
        expected = [e for e in events if all(choices[n][1](e, v) for n, v in filters.items())]
        assert list(reader.events(**filters)) == expected, filters
        assert list(reader.events(**filters, last=45)) == expected[-45:], filters
    outside = [e for e in events if e.run == "run0002" and e.call is None]
    assert list(reader.events(run="run0002", outside=True)) == outside
    assert reader.counts(run="run0001").events == sum(e.run == "run0001" for e in events)


@pytest.mark.parametrize(
    ("filters", "runs", "calls", "incidents"),
    [
        ({"tool": "wipe"}, [1, 2], [3, 7], [3, 7]),
        ({"call": "call_6"}, [2], [6], [6]),
        ({"breaches": True, "run": "job1"}, [1], [2], [2]),
        ({"since": r.START + 86403 * r.SECOND}, [2], [7, 8], [7]),
        ({"until": r.START + 2 * r.SECOND}, [1], [1, 2], [2]),
        ({"last": 1}, [2], [8], [7]),
    ],
)
def test_the_other_listings_take_the_same_filters(filled, filters, runs, calls, incidents):
    found = everything(filled, **filters)
    assert [run["name"] for run in found["runs"]] == [f"job{no}" for no in runs]
    assert [call["uid"] for call in found["calls"]] == [f"uid{no}" for no in calls]
    assert [one["id"] for one in found["incidents"]] == [f"inc-{no}" for no in incidents]


@pytest.mark.parametrize("kind", ["runs", "calls", "incidents"])
def test_a_follower_meets_a_record_once_when_it_comes_to_match(writer, reader, kind):
    batches = [
        ([r.run_start()], []),
        ([r.call_begin(decision="block")], []),
        ([], [r.breach(call=1)]),
        ([r.call_begin(2)], [r.breach(call=1)]),
    ]
    met = []
    for begun, events in batches:
        after = reader.head()
        writer.append(begun, events, {})
        met.append(len(list(getattr(reader, kind)(breaches=True, tool="shell", after=after))))
    assert met == [0, 0, 1, 0]


def test_events_are_found_by_either_path(filled):
    with Reader(filled) as reader:
        for path in "/home/ann/a", "/home/ann/b":
            assert [event.op for event in reader.events(path=path)] == ["rename"] * 2
        assert not list(reader.events(path="/home/a"))


def test_a_run_is_named_by_id_prefix_name_or_last(writer, reader):
    named = [("abc1", "job"), ("abd2", "job"), ("x%_3", None)]
    writer.append([r.run_start(n, id=i, name=name) for n, (i, name) in enumerate(named, 1)], [], {})
    names = {"abc1": "abc1", "abc": "abc1", "job": "abd2", "last": "x%_3", "x%": "x%_3"}
    assert {name: reader.find_run(name).id for name in names} == names
    with pytest.raises(AgentwatchError, match="several runs begin with 'ab'"):
        reader.find_run("ab")
    for name in "", "%", "a_c", "\udcff":
        with pytest.raises(AgentwatchError, match="there is no run"):
            reader.find_run(name)


def test_an_incident_keeps_its_id_as_it_grows(writer, reader):
    missing = r.breach("/etc/none", call=1, outcome="failed", prevented=False)
    writer.append([r.run_start(), r.call_begin()], [missing], {})
    (first,) = reader.incidents()
    seen = reader.head()
    killed = r.breach(
        "/usr/bin/curl", call=1, op="exec", outcome="killed", extra={"argv": ["c", "x"]}
    )
    writer.append([], [r.event(call=1), killed, r.breach("/etc/shadow")], {})
    grown, outside = reader.incidents()
    breaches = [event.seq for event in reader.events(call="uid1", breaches=True)]
    assert grown.id == first.id
    assert [grown.first_seq, grown.last_seq] == breaches
    assert grown.summary == "shell: exec /usr/bin/curl x (killed), and 1 more"
    assert (outside.call, outside.run) == (None, "run0001")
    assert outside.summary == "the orchestrator: read /etc/shadow (denied)"
    assert reader.changed(seen).incidents == [grown, outside]
    assert [reader.find_incident(one.id) for one in (grown, outside)] == [grown, outside]


def test_a_waiting_call_is_an_incident_only_once_it_is_refused(writer, reader):
    writer.append([r.run_start(), r.call_begin(decision="block", pending=True)], [], {})
    assert not list(reader.incidents())
    assert reader.find_call("call_1").pending
    seen = reader.head()
    writer.append(
        [r.approval(1, decision="block", reason="nobody\nanswered", approver=None)], [], {}
    )
    assert [one.summary for one in reader.incidents()] == ["shell: blocked: nobody\\nanswered"]
    assert [call.pending for call in reader.changed(seen).calls] == [False]


def test_the_models_call_and_the_executed_call_are_one(layout, writer, reader):
    asked = r.call_begin(1, run=None, origin="gateway", id="c")
    writer.append([r.run_start(), asked, r.call_end(1)], [], {})
    assert [call.run for call in reader.calls()] == [None]
    intent = {"no": 1, "uid": "uid1", "started": r.START}
    writer.append([r.call_begin(2, id="c", intent=intent)], [], {})
    (call,) = reader.calls(call="c")
    assert call.intent == {"uid": "uid1", "started": "2026-01-01T00:00:00.000000Z"}
    assert reader.find_call("uid1") == call
    assert sql(layout.store, "SELECT uid FROM calls") == [("uid2",)]


def test_a_runs_policies_can_be_had_back(filled):
    with Reader(filled) as reader:
        assert reader.policy_text(r.POLICY) == "version: 1\n"
        assert reader.bound("job2") == {"rules": []}
        assert reader.bound("job2", "ef" * 32) == {"rules": [1]}


def test_queries_take_no_more_steps_in_a_store_40_times_as_large(tmp_path):
    """Counts SQLite's instructions, which unlike time do not depend on the machine's load."""
    queries = [
        lambda x: x.events(call="call_2"),
        lambda x: x.events(call="call_2", run="job1", breaches=True),
        lambda x: x.events(run="job1"),
        lambda x: x.events(run="job1", outside=True),
        lambda x: x.events(breaches=True),
        lambda x: x.events(run="last", breaches=True),
        lambda x: x.events(last=5),
        lambda x: x.events(run="last", last=5),
        lambda x: x.events(run="last", after=x.head() - 40),
        lambda x: x.calls(run="job1"),
        lambda x: x.calls(run="last", last=5),
        lambda x: x.calls(call="call_2"),
        lambda x: x.calls(last=5),
        lambda x: x.calls(breaches=True),
        lambda x: x.incidents(),
        lambda x: x.runs(),
        lambda x: x.changed(x.head() - 40).calls,
    ]

    def steps(calls):
        layout = Layout(tmp_path / str(calls))
        with closing(Writer(layout)) as writer:
            r.write_run(writer)
            writer.append([r.run_start(2)], [r.breach(run=2)], {})
            for no in range(10, 10 + calls):
                events = [r.event(run=2, call=no)] * 9 + [r.event(run=2)]
                writer.append([r.call_begin(no, run=2)], events, {}, [r.call_end(no)])
        counts = []
        with Reader(layout) as reader:
            ticks = []
            reader.db.set_progress_handler(lambda: ticks.append(1), 1)
            for query in queries:
                ticks.clear()
                assert list(query(reader))
                counts.append(len(ticks))
        return counts

    pairs = enumerate(zip(steps(40), steps(1600), strict=True))
    assert [(index, small, large) for index, (small, large) in pairs if large > 1.2 * small] == []
