from contextlib import closing

from agentwatch.daemon.recording.journal import Journal
from agentwatch.kernel.events.feeds import FeedPlace


def opened(path, **positions):
    return Journal(path, lambda name: positions.get(name, 0))


def reopened(path, **positions):
    with closing(opened(path, **positions)) as journal:
        return [(entry.seq, entry.fields["n"]) for entry in journal.waiting]


def filled(path):
    journal = opened(path)
    for number in range(3):
        journal.add("call_begin", {"n": number}, must=True)
    return journal


def test_what_the_store_lacks_comes_back(tmp_path):
    filled(tmp_path / "j").close()
    assert reopened(tmp_path / "j", journal=1) == [(2, 1), (3, 2)]


def test_a_torn_last_line_is_dropped(tmp_path):
    filled(tmp_path / "j").close()
    whole = (tmp_path / "j").read_bytes()
    for missing in (1, 5):
        (tmp_path / "j").write_bytes(whole[:-missing])
        assert reopened(tmp_path / "j") == [(1, 0), (2, 1)]


def test_an_end_waits_for_the_events_of_its_own_run_alone(tmp_path):
    with closing(opened(tmp_path / "j")) as journal:
        journal.add("call_end", {"n": "flooded"}, after=FeedPlace(1, 900))
        journal.add("call_begin", {"n": "quiet"})
        journal.add("call_end", {"n": "quiet"}, after=FeedPlace(2, 10))
        due, are_all = journal.due(lambda place: place.position <= 10, 9)
        assert ([entry.seq for entry in due], are_all) == ([2, 3], True)
        positions = journal.positions(due)
        journal.stored(due)
        assert journal.has_stored(3, [2]) and not journal.has_stored(3, [1])
        assert reopened(tmp_path / "j", **positions)[0] == (1, "flooded")
        assert (2, "quiet") not in reopened(tmp_path / "j", **positions)

        due, _ = journal.due(lambda place: True, 9)
        assert reopened(tmp_path / "j", **journal.positions(due)) == []
        journal.stored(due)
    assert (tmp_path / "j").read_bytes() == b""


def test_no_end_passes_a_begin(tmp_path):
    with closing(filled(tmp_path / "j")) as journal:
        journal.add("call_end", {"n": 2}, after=FeedPlace(1, 0))
        due, are_all = journal.due(lambda place: True, 2)
    assert ([entry.seq for entry in due], are_all) == ([1, 2], False)


def test_a_stored_record_does_not_linger_beside_one_that_waits(tmp_path, monkeypatch):
    monkeypatch.setattr("agentwatch.daemon.recording.journal._KEPT_FOR", 0)
    journal = Journal(str(tmp_path / "j"), lambda name: 0)
    journal.add("call_begin", {"role": "unmasked"})
    journal.add("call_end", {"no": 1}, after=FeedPlace(1, 64))
    journal.stored(journal.due(lambda place: False, 9)[0])
    journal.tidy()
    journal.add("call_begin", {"role": "next"})
    journal.close()
    assert b"unmasked" not in (tmp_path / "j").read_bytes()
    again = Journal(str(tmp_path / "j"), lambda name: name == "journal")
    again.close()
    assert [(entry.seq, entry.after) for entry in again.waiting] == [(2, (1, 64)), (3, None)]


def test_a_damaged_line_costs_no_other_and_is_known(tmp_path):
    journal = Journal(str(tmp_path / "j"), lambda name: 0)
    for number in range(3):
        journal.add("call_begin", {"n": number})
    journal.close()
    (tmp_path / "j").write_bytes((tmp_path / "j").read_bytes().replace(b'"n":1', b"\0" * 5))
    again = Journal(str(tmp_path / "j"), lambda name: 0)
    again.close()
    assert ([entry.fields["n"] for entry in again.waiting], again.was_damaged) == ([0, 2], True)
