import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.daemon.calls.approvals import Approvals, PendingApproval
from agentwatch.daemon.recording.journal import Journal

CALLS = {"a1000000aaaa": "other", "bbbbbbbbbbbb": "a1", "cccccccccccc": "bbbbbb"}


@pytest.fixture
def approvals(tmp_path):
    journal = Journal(tmp_path / "journal", lambda name: 0)
    queue = Approvals(journal)
    for no, (uid, call_id) in enumerate(CALLS.items()):
        queue.add(PendingApproval(no, uid, call_id, None, "t", None, {}, "allow", None, 600))
    yield queue
    journal.close()


@pytest.mark.parametrize(
    ("name", "uid"),
    [("a1", "bbbbbbbbbbbb"), ("a10000", "a1000000aaaa"), ("bbbbbbbbbbbb", "bbbbbbbbbbbb")],
)
def test_a_name_approves_the_call_that_it_means(approvals, name, uid):
    approvals.decide(name, True, "dana")
    assert CALLS.keys() - {each["uid"] for each in approvals.listing()} == {uid}


@pytest.mark.parametrize(("name", "said"), [("bbbbbb", "more than one"), ("cc", "no waiting")])
def test_a_doubtful_name_approves_nothing(approvals, name, said):
    with pytest.raises(AgentwatchError, match=said):
        approvals.decide(name, True, "dana")
    assert len(approvals.listing()) == len(CALLS)
