from agentwatch.daemon.recording.journal import Journal


def reopened(path, stored=0, produced=99):
    journal = Journal(path, stored, lambda: produced)
    journal.close()
    return [(entry.seq, entry.stamp, entry.fields["n"]) for entry in journal.waiting]


def filled(path):
    stamps = iter((10, 20, 30))
    journal = Journal(path, 0, lambda: next(stamps))
    for number in range(3):
        journal.add("call_begin", {"n": number}, must=True)
    return journal


def test_what_the_store_lacks_comes_back(tmp_path):
    filled(tmp_path / "j").close()
    assert reopened(tmp_path / "j", stored=1) == [(2, 20, 1), (3, 30, 2)]


def test_positions_in_another_ring_mean_nothing(tmp_path):
    filled(tmp_path / "j").close()
    assert reopened(tmp_path / "j", stored=2, produced=0) == [(3, 0, 2)]


def test_a_torn_last_line_is_dropped(tmp_path):
    filled(tmp_path / "j").close()
    whole = (tmp_path / "j").read_bytes()
    for missing in (1, 5):
        (tmp_path / "j").write_bytes(whole[:-missing])
        assert reopened(tmp_path / "j") == [(1, 10, 0), (2, 20, 1)]


def test_records_wait_for_the_events_before_them(tmp_path):
    journal = filled(tmp_path / "j")
    assert [entry.seq for entry in journal.upto(25, 9)] == [1, 2]
    journal.stored(3)
    journal.close()
    assert (tmp_path / "j").read_bytes() == b""
