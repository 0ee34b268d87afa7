"""A loss that nobody could count is on record, for the run and for the calls that it touches."""

from agentwatch.daemon.recording import gaps
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.state.live import LiveRun
from agentwatch.store.export.shipping.log import Log
from tests.support import records


def test_a_live_run_and_its_unsettled_calls_are_marked_once(tmp_path, writer, reader):
    begun = [records.run_start(), records.run_start(2), *map(records.call_begin, (1, 2, 3))]
    writer.append(begun, [], {}, [records.call_end(1)])
    journal = Journal(str(tmp_path / "journal"), lambda name: 0)
    run = LiveRun(1, "", 0, None, {}, [], False, None, {}, 0, calls={2: None})
    for _ in range(3):
        gaps.mark(journal, run, "the spool was cut")
    run.calls[3] = None
    gaps.mark(journal, run, "the spool was cut")
    journal.close()
    assert len(journal.waiting) == 2
    for _ in range(2):
        writer.append([(entry.kind, entry.fields) for entry in journal.waiting], [], {})
    writer.append([], [], {}, [records.call_end(2)])

    marked, other = reader.runs()
    assert (marked.lost_unknown, marked.ended) == (True, None)
    assert [gap["cause"] for gap in marked.gaps] == ["the spool was cut"]
    assert (other.to_json()["lost_unknown"], "gaps" in other.to_json()) == (False, False)
    assert [call.complete for call in reader.calls()] == [True, False, False]
    assert reader.db.execute("SELECT complete FROM calls").fetchall() == [(1,), (0,), (0,)]
    assert reader.db.execute("SELECT lost_unknown FROM runs").fetchall() == [(1,), (0,)]

    writer.append([], [], {}, [records.run_end(1), records.run_end(2)])
    shipped = [entry.to_json() for entry in Log(reader).entries(0, reader.head())]
    assert [e["complete"] for e in shipped if e["record"] == "call_end"] == [True, False]
    assert [e["lost_unknown"] for e in shipped if e["record"] == "run_end"] == [True, False]
    assert [e["call"] for e in shipped if e["record"] == "gap"] == [None, "call_2", "call_3"]


def test_a_run_that_vanished_under_the_first_release_is_unknown_too(writer, reader):
    writer.append([records.run_start()], [], {}, [records.run_end(exit_code=None, lost=None)])
    assert [run.lost_unknown for run in reader.runs()] == [True]
    assert reader.db.execute("SELECT lost_unknown FROM runs").fetchall() == [(1,)]
