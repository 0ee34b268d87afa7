"""Counts in memory against the store and the journal, however calls are spread over them."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.sessions import histories
from agentwatch.daemon.sessions.histories import Histories, key_for
from agentwatch.policy.judge.circumstances import MAX_ENTRIES, Circumstances
from agentwatch.store import sessions
from agentwatch.store.evidence.prune import prune
from tests.support import records

RUNS = {no: SimpleNamespace(no=no, start={"user": user}) for no, user in enumerate("aab", 1)}


@pytest.fixture
def journal(tmp_path):
    journal = Journal(str(tmp_path / "journal"), lambda name: 0)
    yield journal
    journal.close()


def tally(books, session, run=RUNS[1]):
    with books.turn(key_for(run, session), run) as turn:
        return +turn.tally()


def test_a_history_is_whole_wherever_its_calls_are(layout, writer, journal, monkeypatch):
    monkeypatch.setattr(histories, "MAX_KEPT", 12)
    chance, books = random.Random(20), Histories(layout.store, journal)
    books.runs = RUNS
    writer.append([records.run_start(no, **run.start) for no, run in RUNS.items()], [], {})
    calls, waiting = {}, []
    for no in range(1, 400):
        run, session = RUNS[chance.randint(1, 3)], chance.choice([None, "x", "y", "z"])
        key = key_for(run, session)
        assert tally(books, session, run) == Counter(w for k, w in calls.values() if k == key)
        decision, pending = chance.choice([("allow", False), ("block", False), ("allow", True)])
        asked = {"tool": chance.choice("tu"), "role": None, "decision": decision}
        kind, record = records.call_begin(no, run=run.no, session=session, pending=pending, **asked)
        with books.turn(key, run, is_read=chance.random() < 0.8) as turn:
            journal.add(kind, record)
            turn.add(record)
        calls[no] = key, (asked["tool"], None, "pending" if pending else decision)
        waiting += [no] * pending
        if waiting and chance.random() < 0.3:
            answered, answer = waiting.pop(0), chance.choice(["allow", "block"])
            journal.add(*records.approval(answered, decision=answer))
            key, (tool, *_) = calls[answered]
            books.note_settled(key, answered, answer)
            calls[answered] = key, (tool, None, answer)
        if chance.random() < 0.2:
            due = journal.waiting
            writer.append([(entry.kind, entry.fields) for entry in due], [], {})
            if chance.random() < 0.7:  # or they are in both for a while
                journal.stored(due)
        assert books._size <= 12


def test_prunes_keep_the_counts_of_the_latest_sessions(layout, writer, journal, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_REMEMBERED", 1)
    for no, session in enumerate(["old", "kept", "kept", "kept"], 1):
        call = records.call_begin(no, run=no, session=session), records.call_end(no)
        writer.append([records.run_start(no, user="a"), *call, records.run_end(no)], [], {})
        assert prune(layout, before=records.START + 99 * records.SECOND).through
    books = Histories(layout.store, journal)
    assert tally(books, "kept") == {("shell", "Researcher", "allow"): 3}
    assert tally(books, "kept", RUNS[3]) == tally(books, "old") == {}


def test_a_history_that_cannot_be_whole_is_an_error(layout, writer, journal):
    with pytest.raises(ValueError, match="cannot be read: there is no store"):
        tally(Histories(layout.store + "-gone", journal), "x")
    journal.add("gap", {"run": 1, "calls": [], "time": 0, "cause": "the store was lost: deleted"})
    with pytest.raises(ValueError, match="record is lost"):
        tally(Histories(layout.store, journal), "x")
    many = Counter((str(number), None, "block") for number in range(MAX_ENTRIES + 1))
    with pytest.raises(ValueError, match="over 1,000 entries"):
        Circumstances(tally=lambda: many).history()
