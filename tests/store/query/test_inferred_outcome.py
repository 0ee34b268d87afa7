"""Calls whose ends state no outcome, as the first release stored them."""

import pytest

from agentwatch.core.layout import Layout
from agentwatch.store.query.reader import Reader
from tests.support import records as r
from tests.support import releases
from tests.support.stores import sql

FUNCTION = {"source": {"qualname": "shell"}}
GATEWAY = {"origin": "gateway", "pid": None}


def outcome_of(reader, layout):
    """The reader and the SQL view must agree."""
    outcome = reader.find_call("uid1").outcome
    assert sql(layout.store, "SELECT outcome FROM calls") == [(outcome,)]
    return outcome


def exit_of(pid, second=2):
    return r.event(None, op="exit", pid=pid, time=r.START + second * r.SECOND, extra={"signal": 9})


@pytest.mark.parametrize(
    ("begin", "mode", "digest", "events", "outcome"),
    [
        (FUNCTION, "enforce", "cd", [], "returned"),
        (FUNCTION, "enforce", None, [exit_of(101)], "raised"),
        (FUNCTION, "enforce", None, [exit_of(100)], "killed"),
        ({}, "enforce", None, [exit_of(100)], "killed"),
        ({}, "enforce", None, [exit_of(100, second=4)], "returned"),
        ({"decision": "block"}, "enforce", None, [], "blocked"),
        ({"decision": "block"}, "audit", None, [], "returned"),
        (GATEWAY, "enforce", None, [], "killed"),
        ({**GATEWAY, "decision": "block"}, "audit", None, [], "blocked"),
    ],
)
def test_it_is_inferred(layout, writer, reader, begin, mode, digest, events, outcome):
    writer.append([r.policy(), r.run_start(mode=mode), r.call_begin(**begin)], events, {})
    assert outcome_of(reader, layout) is None
    writer.append([r.call_end(result_sha256=digest), r.run_end()], [], {})
    assert outcome_of(reader, layout) == outcome


def test_a_call_that_a_later_daemon_ended_with_its_run_was_killed(layout, writer, reader):
    ends = [r.call_end(result_sha256=None, ended=r.START), r.run_end(ended=r.START)]
    writer.append([r.policy(), r.run_start(), r.call_begin(), *ends], [], {})
    assert outcome_of(reader, layout) == "killed"


def test_a_stated_outcome_stands(layout, writer, reader):
    writer.append([r.policy(), r.run_start(), r.call_begin(), r.call_end(outcome="raised")], [], {})
    assert outcome_of(reader, layout) == "raised"


def test_the_first_releases_own_store(tmp_path):
    samples = releases.unpack_samples(releases.FIRST, tmp_path)
    with Reader(Layout(samples / "plain")) as reader:
        found = {call.id: call.outcome for call in reader.calls(run="second")}
    assert found == {"open": "returned", "later": "returned", "refused": "blocked"}
